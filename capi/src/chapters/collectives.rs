//! Collective communication. One body serves each operation's blocking and nonblocking functions.

use weft_comm::{Call, Collective, Data, Op, Rank, Result};

use crate::abi::Abi;
use crate::check::{Reduction, RequestOut};
use crate::objects::Communicator;

/// What a function does with its operation.
pub trait Form {
    fn perform(self, call: Call<'_, impl Collective>, comm: &Communicator) -> Result<()>;
}

/// The form of a function that has no request.
pub struct Blocking;

impl Form for Blocking {
    #[inline]
    fn perform(self, call: Call<'_, impl Collective>, _: &Communicator) -> Result<()> {
        call.run()
    }
}

impl<A: Abi> Form for RequestOut<A> {
    fn perform(self, call: Call<'_, impl Collective>, comm: &Communicator) -> Result<()> {
        self.set(call.start(), comm.subject())
    }
}

pub fn barrier(comm: &Communicator, form: impl Form) -> Result<()> {
    form.perform(comm.barrier(), comm)
}

pub fn bcast(data: Data, root: Rank, comm: &Communicator, form: impl Form) -> Result<()> {
    form.perform(comm.bcast(data, root)?, comm)
}

pub fn allreduce(data: Reduction, op: Op, comm: &Communicator, form: impl Form) -> Result<()> {
    form.perform(comm.allreduce(data.mine, data.result, &op)?, comm)
}
