//! Whether a message is of the type that its receive wants.
//!
//! Equal [`TypeHash`]es settle that at once. A checked send carries a *mark* of its signature instead,
//! and a checked receive names one of the [`Expectations`]. A mark never equals an expectation, so such pairs are compared here.
//! A checked receive of the wrong type takes its message, as it would unchecked, and then fails.

use hashbrown::HashMap;

use crate::datatype::{Predefined, Representation, Signature};
use crate::{Data, Datatype, Envelope, Error, Length, Result, TypeHash, error};

const MARK: u32 = 0b10 << 30;
const EXPECTATION: u32 = 0b11 << 30;
const ROLE_MASK: u32 = 0b11 << 30;
/// A mark has its first type above this many bits, which are zero unless there are other types too.
const DIGEST_BITS: u32 = 23;

impl TypeHash {
    #[inline(always)]
    pub(crate) fn is_expectation(self) -> bool {
        self.0 & ROLE_MASK == EXPECTATION
    }

    /// What a checked send of `data` carries.
    pub fn mark(data: &Data) -> Self {
        let signature = data.datatype().signature();
        mark(&signature, signature.tally().basics * data.count())
    }
}

fn mark(signature: &Signature, basics: usize) -> TypeHash {
    if basics == 0 || signature.is_untyped() {
        return TypeHash::UNTYPED;
    }
    let (first, digest) = (signature.run_at(0).0, signature.digest(basics));
    let is_uniform = digest == Signature::of(first).digest(basics);
    let digest = if is_uniform { 0 } else { (digest % ((1 << DIGEST_BITS) - 1)) as u32 + 1 };
    TypeHash(MARK | (first as u32) << DIGEST_BITS | digest)
}

pub type Judge = dyn Fn(u32, Error) -> Result<()> + Send;

/// The signatures that checked receives have had, each with a number for its place in the program.
#[derive(Default)]
pub struct Expectations {
    signatures: Vec<(Signature, u32)>,
    /// By the digest of one element, and the place.
    indices: HashMap<(u64, u32), u32>,
    pub judge: Option<Box<Judge>>,
}

impl Expectations {
    pub fn expect(&mut self, datatype: &Datatype, site: u32) -> TypeHash {
        let signature = datatype.signature();
        if datatype.size() == 0 || signature.is_untyped() {
            return TypeHash::UNTYPED;
        }
        let index = self.indices.entry((signature.digest(signature.tally().basics), site));
        TypeHash(*index.or_insert_with(|| {
            self.signatures.push((signature, site));
            EXPECTATION | (self.signatures.len() as u32 - 1)
        }))
    }

    /// Checks a message of `length` whose type, `sent`, is not plainly the one that is `wanted`.
    #[cold]
    pub fn check(
        &self,
        (envelope, length): (Envelope, Length),
        (sent, wanted): (TypeHash, TypeHash),
        ours: Representation,
    ) -> Result<()> {
        if sent.0 & ROLE_MASK != MARK || !wanted.is_expectation() {
            return check_hashes(envelope, sent, wanted);
        }
        let (expected, site) = &self.signatures[(wanted.0 & !ROLE_MASK) as usize];
        let representation = length.representation().unwrap_or(ours);
        let basics = expected.begun_within(length.bytes(), representation);
        if mark(expected, basics) == sent {
            return Ok(());
        }
        let first = Predefined::ALL.get(((sent.0 & !ROLE_MASK) >> DIGEST_BITS) as usize);
        let first = first.map_or("an unknown type", |it| it.name());
        let sent = match sent.0 % (1 << DIGEST_BITS) {
            0 => first.into(),
            _ => format!("a mixture that begins with {first}"),
        };
        let expected = expected.uniform().map_or(expected.in_words(basics), |it| it.name().into());
        let Envelope { source, tag, .. } = envelope;
        let finding = error!(
            Type,
            "the message from rank {source} with tag {tag} was sent as {sent}, but is received as \
             {expected}: give both the same type signature"
        );
        match &self.judge {
            Some(judge) => judge(*site, finding),
            None => Err(finding),
        }
    }
}

/// Compares two hashes of Rust's element types. A mark or an expectation agrees with any hash.
pub fn check_hashes(envelope: Envelope, sent: TypeHash, wanted: TypeHash) -> Result<()> {
    if sent.agrees_with(wanted) || (sent.0 | wanted.0) & MARK != 0 {
        return Ok(());
    }
    let Envelope { source, tag, .. } = envelope;
    Err(error!(
        Type,
        "the message from rank {source} with tag {tag} has another element type than the receive: \
         it is kept, so receive it with the type that was sent"
    ))
}
