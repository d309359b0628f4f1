//! Setting a file's view, and reading and moving its file pointers.

use weft_comm::summary::Common;
use weft_core::{Result, error};

use crate::agreement::{FileCall, begin_call};
use crate::{Cursor, File, View};

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// The start of the view.
    Start,
    /// Where the pointer is.
    Current,
    /// The end of the file.
    End,
}

impl File {
    /// This rank's view.
    pub fn view(&self) -> View {
        self.0.cursor.lock().view.clone()
    }

    /// Gives each rank its `view`, and puts all file pointers at the start. With
    /// `follows_shared_pointer` (`MPI_DISPLACEMENT_CURRENT`) the view begins where the shared
    /// pointer is.
    pub async fn set_view(&self, view: Result<View>, follows_shared_pointer: bool) -> Result<()> {
        let (coll, pointer) = (self.0.comm.next_coll(), &self.0.shared_pointer);
        let view = view.and_then(|view| self.allow_view(view, follows_shared_pointer));
        let mine = view.as_ref().map(|_| pointer.claimed()).map_err(Clone::clone);
        let claimed = begin_call(&coll, FileCall::SetView, mine, |a, b| a + b).await?;
        let position = pointer.relocate(claimed, |_| Ok(0))?;
        let view = match follows_shared_pointer {
            true => view?.displaced_to(self.view().offset_at(position)?),
            false => view?,
        };
        *self.0.cursor.lock() = Cursor { view, position: 0 };
        Ok(())
    }

    /// Where this rank's individual file pointer is.
    pub fn position(&self) -> Result<i64> {
        self.allow_seeking().map(|()| self.0.cursor.lock().position)
    }

    /// Moves this rank's individual file pointer.
    pub fn seek(&self, etypes: i64, whence: Whence) -> Result<()> {
        self.allow_seeking()?;
        let fixed = self.fixed_point(whence)?;
        let mut cursor = self.0.cursor.lock();
        cursor.position = moved(fixed.unwrap_or(cursor.position), etypes)?;
        Ok(())
    }

    /// Where the shared pointer is.
    pub async fn shared_position(&self) -> Result<i64> {
        self.0.shared_pointer.claim(&self.0.server, 0).await
    }

    /// Moves the shared pointer. All ranks pass the same arguments.
    pub async fn seek_shared(&self, etypes: i64, whence: Whence) -> Result<()> {
        let (coll, pointer) = (self.0.comm.next_coll(), &self.0.shared_pointer);
        let fixed = self.allow_seeking().and_then(|()| self.fixed_point(whence));
        let arguments = Common::new(self.0.comm.rank(), (etypes, whence as u8));
        let mine = fixed.map(|fixed| (arguments, fixed, pointer.claimed()));
        // The largest size counts, since the last rank to come has seen the writes of all.
        let (arguments, fixed, claimed) = begin_call(&coll, FileCall::SeekShared, mine, |a, b| {
            (a.0.merge(b.0), a.1.max(b.1), a.2 + b.2)
        })
        .await?;
        if let Some((rank, _)) = arguments.other {
            return Err(error!(
                NotSame,
                "ranks 0 and {rank} seek differently: pass the same on all"
            ));
        }
        pointer.relocate(claimed, |position| moved(fixed.unwrap_or(position), etypes)).map(drop)
    }

    /// The position that `whence` stands for, or `None` for the pointer's current position.
    fn fixed_point(&self, whence: Whence) -> Result<Option<i64>> {
        Ok(match whence {
            Whence::Start => Some(0),
            Whence::Current => None,
            Whence::End => Some(self.view().end(self.size()?)),
        })
    }

    fn allow_view(&self, view: View, follows_shared_pointer: bool) -> Result<View> {
        if follows_shared_pointer && !self.0.mode.is_sequential {
            return Err(error!(
                Arg,
                "MPI_DISPLACEMENT_CURRENT is only for MPI_MODE_SEQUENTIAL: pass a number of bytes"
            ));
        } else if self.0.mode.writes {
            view.require_ascending()?;
        }
        Ok(view)
    }
}

pub(crate) fn moved(position: i64, etypes: i64) -> Result<i64> {
    position.checked_add(etypes).filter(|&sum| sum >= 0).ok_or_else(|| {
        error!(Arg, "a pointer at {position} cannot move by {etypes}: keep it inside the view")
    })
}
