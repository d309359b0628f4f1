//! The one error type of the library, and MPI's classes of error.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! classes {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        /// MPI's kinds of error.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Class {
            $(#[doc = concat!("`MPI_ERR_", $name, "`: ", $meaning, ".")] $variant,)*
        }

        impl Class {
            /// Every class.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name of the class in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => concat!("MPI_ERR_", $name),)* }
            }

            /// What the class means, in a few words.
            pub const fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

classes! {
    Buffer "BUFFER" "bad buffer",
    Count "COUNT" "bad count",
    Type "TYPE" "bad datatype",
    Tag "TAG" "bad tag",
    Comm "COMM" "bad communicator",
    Rank "RANK" "bad rank",
    Request "REQUEST" "bad request",
    Root "ROOT" "bad root",
    Group "GROUP" "bad group",
    Op "OP" "bad operation",
    Topology "TOPOLOGY" "bad topology",
    Dims "DIMS" "bad dimensions",
    Arg "ARG" "bad argument",
    Unknown "UNKNOWN" "unknown error",
    Truncate "TRUNCATE" "message longer than its buffer",
    Other "OTHER" "error of no other class",
    Intern "INTERN" "fault in the library",
    Pending "PENDING" "request still pending",
    InStatus "IN_STATUS" "the statuses hold the errors",
    Access "ACCESS" "permission denied",
    Amode "AMODE" "bad access mode",
    Assert "ASSERT" "bad assertion",
    BadFile "BAD_FILE" "bad file name",
    Base "BASE" "bad base address",
    Conversion "CONVERSION" "data cannot be converted",
    Disp "DISP" "bad displacement",
    DupDatarep "DUP_DATAREP" "data representation already defined",
    FileExists "FILE_EXISTS" "file exists",
    FileInUse "FILE_IN_USE" "file in use",
    File "FILE" "bad file handle",
    InfoKey "INFO_KEY" "bad info key",
    InfoNokey "INFO_NOKEY" "no such info key",
    InfoValue "INFO_VALUE" "bad info value",
    Info "INFO" "bad info object",
    Io "IO" "input or output failed",
    Keyval "KEYVAL" "bad attribute key",
    Locktype "LOCKTYPE" "bad lock type",
    Name "NAME" "no such service name",
    NoMem "NO_MEM" "out of memory",
    NotSame "NOT_SAME" "ranks disagree on a collective call",
    NoSpace "NO_SPACE" "no space left",
    NoSuchFile "NO_SUCH_FILE" "no such file",
    Port "PORT" "bad port",
    Quota "QUOTA" "quota exceeded",
    ReadOnly "READ_ONLY" "read-only file or file system",
    RmaAttach "RMA_ATTACH" "memory cannot be attached",
    RmaConflict "RMA_CONFLICT" "conflicting accesses to a window",
    RmaRange "RMA_RANGE" "access outside the window",
    RmaShared "RMA_SHARED" "memory cannot be shared",
    RmaSync "RMA_SYNC" "wrong synchronization of a window",
    Service "SERVICE" "service name not published",
    Size "SIZE" "bad size",
    Spawn "SPAWN" "processes could not be started",
    UnsupportedDatarep "UNSUPPORTED_DATAREP" "unsupported data representation",
    UnsupportedOperation "UNSUPPORTED_OPERATION" "unsupported operation",
    Win "WIN" "bad window",
    RmaFlavor "RMA_FLAVOR" "wrong kind of window",
    ProcAborted "PROC_ABORTED" "a peer was lost",
    ValueTooLarge "VALUE_TOO_LARGE" "value too large to store",
    Session "SESSION" "bad session",
    Errhandler "ERRHANDLER" "bad error handler",
    Abi "ABI" "bad use of the ABI",
    ProcFailedPending "PROC_FAILED_PENDING" "a receive still waits, and a possible sender has failed",
    Revoked "REVOKED" "the communicator is revoked",
}

/// What went wrong, where, and what to do about it.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    class: Class,
    message: String,
    /// The rank in the job, and the call.
    place: Option<(u32, &'static str)>,
}

impl Error {
    /// An error whose `message` gives the value at fault and the remedy.
    #[cold]
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self(Box::new(Details { class, message: message.to_string(), place: None }))
    }

    /// Says in which rank of the job, and in which call, the error arose.
    #[cold]
    #[must_use]
    pub fn at(mut self, rank: u32, call: &'static str) -> Self {
        self.0.place = Some((rank, call));
        self
    }

    /// Says in which part of an argument the error lies.
    #[cold]
    #[must_use]
    pub fn within(mut self, part: impl fmt::Display) -> Self {
        self.0.message = format!("{part}, {}", self.0.message);
        self
    }

    /// The same error as the other ranks of a collective call get it, when it arose on `rank`.
    #[doc(hidden)]
    #[must_use]
    pub fn told_by(self, rank: impl fmt::Display) -> Self {
        let message = &self.0.message;
        Self::new(self.class(), format_args!("a collective call has failed on {rank}: {message}"))
    }

    /// The same class, with the text cut to `most_bytes`.
    #[doc(hidden)]
    #[must_use]
    pub fn shortened(&self, most_bytes: usize) -> Self {
        let text = self.to_string();
        Self::new(self.class(), &text[..text.floor_char_boundary(most_bytes)])
    }

    /// What [`at`](Self::at) set.
    pub fn place(&self) -> Option<(u32, &'static str)> {
        self.0.place
    }

    /// Its kind.
    pub fn class(&self) -> Class {
        self.0.class
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((rank, call)) = self.0.place {
            write!(f, "rank {rank}: {call}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

/// `main` prints a returned error this way, so it too is for people.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({})", self.class().name())
    }
}

impl std::error::Error for Error {}

/// An error travels as its class and its text.
impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.class(), self.to_string()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <(Class, String)>::deserialize(deserializer).map(|(class, text)| Self::new(class, text))
    }
}

/// Makes an [`Error`] from the name of its [`Class`] and a format.
#[macro_export]
macro_rules! error {
    ($class:ident, $($format:tt)+) => {
        $crate::Error::new($crate::Class::$class, format_args!($($format)+))
    };
}
