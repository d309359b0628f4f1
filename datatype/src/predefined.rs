//! MPI's predefined datatypes.

use std::ffi::c_char;

use crate::Representation;

/// How one number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "most are Rust's own names")]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    F128,
    /// C's `long`, whose size differs between hosts.
    Long,
    ULong,
    /// C's `long double`, whose format differs between hosts.
    LongDouble,
    /// C's `wchar_t`.
    WideChar,
}

impl Scalar {
    const CHAR: Self = if c_char::MIN == 0 { Self::U8 } else { Self::I8 };
}

/// Decides which reductions a type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Has none.
    Opaque,
    /// Has the bitwise ones.
    Byte,
    /// Has the logical ones.
    Logical,
    /// Has the arithmetic, ordering, bitwise and logical ones.
    Integer,
    /// Has the arithmetic and ordering ones.
    Float,
    /// Two floats. Has the arithmetic ones.
    Complex,
}

macro_rules! predefined {
    ($($variant:ident $name:literal $family:ident $scalar:ident,)*) => {
        /// A predefined datatype.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Predefined {
            $(#[doc = concat!("`MPI_", $name, "`")] $variant,)*
        }

        impl Predefined {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => concat!("MPI_", $name),)* }
            }

            /// Which reductions it has.
            pub const fn family(self) -> Family {
                match self { $(Self::$variant => Family::$family,)* }
            }

            /// What it is made of.
            pub const fn scalar(self) -> Scalar {
                match self { $(Self::$variant => Scalar::$scalar,)* }
            }
        }
    };
}

predefined! {
    Byte "BYTE" Byte U8,
    Packed "PACKED" Opaque U8,
    // The standard gives MPI_CHAR no reductions, but programs use those of other libraries.
    Char "CHAR" Integer CHAR,
    WideChar "WCHAR" Opaque WideChar,
    SignedChar "SIGNED_CHAR" Integer I8,
    UnsignedChar "UNSIGNED_CHAR" Integer U8,
    Short "SHORT" Integer I16,
    UnsignedShort "UNSIGNED_SHORT" Integer U16,
    Int "INT" Integer I32,
    Unsigned "UNSIGNED" Integer U32,
    Long "LONG" Integer Long,
    UnsignedLong "UNSIGNED_LONG" Integer ULong,
    LongLong "LONG_LONG_INT" Integer I64,
    UnsignedLongLong "UNSIGNED_LONG_LONG" Integer U64,
    Int8 "INT8_T" Integer I8,
    Int16 "INT16_T" Integer I16,
    Int32 "INT32_T" Integer I32,
    Int64 "INT64_T" Integer I64,
    Uint8 "UINT8_T" Integer U8,
    Uint16 "UINT16_T" Integer U16,
    Uint32 "UINT32_T" Integer U32,
    Uint64 "UINT64_T" Integer U64,
    Aint "AINT" Integer I64,
    Count "COUNT" Integer I64,
    Offset "OFFSET" Integer I64,
    Float "FLOAT" Float F32,
    Double "DOUBLE" Float F64,
    LongDouble "LONG_DOUBLE" Float LongDouble,
    CBool "C_BOOL" Logical U8,
    CFloatComplex "C_COMPLEX" Complex F32,
    CDoubleComplex "C_DOUBLE_COMPLEX" Complex F64,
    CLongDoubleComplex "C_LONG_DOUBLE_COMPLEX" Complex LongDouble,
    CxxBool "CXX_BOOL" Logical U8,
    CxxFloatComplex "CXX_FLOAT_COMPLEX" Complex F32,
    CxxDoubleComplex "CXX_DOUBLE_COMPLEX" Complex F64,
    CxxLongDoubleComplex "CXX_LONG_DOUBLE_COMPLEX" Complex LongDouble,
    Character "CHARACTER" Opaque U8,
    Logical "LOGICAL" Logical I32,
    Logical1 "LOGICAL1" Logical I8,
    Logical2 "LOGICAL2" Logical I16,
    Logical4 "LOGICAL4" Logical I32,
    Logical8 "LOGICAL8" Logical I64,
    Logical16 "LOGICAL16" Logical I128,
    Integer "INTEGER" Integer I32,
    Integer1 "INTEGER1" Integer I8,
    Integer2 "INTEGER2" Integer I16,
    Integer4 "INTEGER4" Integer I32,
    Integer8 "INTEGER8" Integer I64,
    Integer16 "INTEGER16" Integer I128,
    Real "REAL" Float F32,
    DoublePrecision "DOUBLE_PRECISION" Float F64,
    Real2 "REAL2" Float F16,
    Real4 "REAL4" Float F32,
    Real8 "REAL8" Float F64,
    Real16 "REAL16" Float F128,
    Complex "COMPLEX" Complex F32,
    DoubleComplex "DOUBLE_COMPLEX" Complex F64,
    Complex4 "COMPLEX4" Complex F16,
    Complex8 "COMPLEX8" Complex F32,
    Complex16 "COMPLEX16" Complex F64,
    Complex32 "COMPLEX32" Complex F128,
}

impl Predefined {
    /// How many scalars it is.
    #[inline]
    pub const fn scalars(self) -> usize {
        if matches!(self.family(), Family::Complex) { 2 } else { 1 }
    }

    /// Its size on this host.
    #[inline]
    pub const fn size(self) -> usize {
        self.size_in(Representation::NATIVE)
    }

    /// Its size in `representation`.
    #[inline]
    pub const fn size_in(self, representation: Representation) -> usize {
        self.scalars() * representation.size_of(self.scalar())
    }
}

macro_rules! pairs {
    ($($variant:ident $name:literal $value:ident $index:ident,)*) => {
        /// A predefined type of a value and its index, for `MPI_MINLOC` and `MPI_MAXLOC`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Pair {
            $(#[doc = concat!("`MPI_", $name, "`")] $variant,)*
        }

        impl Pair {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => concat!("MPI_", $name),)* }
            }

            /// The types of the value and of the index.
            pub const fn members(self) -> [Predefined; 2] {
                match self { $(Self::$variant => [Predefined::$value, Predefined::$index],)* }
            }
        }
    };
}

pairs! {
    FloatInt "FLOAT_INT" Float Int,
    DoubleInt "DOUBLE_INT" Double Int,
    LongDoubleInt "LONG_DOUBLE_INT" LongDouble Int,
    ShortInt "SHORT_INT" Short Int,
    TwoInt "2INT" Int Int,
    LongInt "LONG_INT" Long Int,
    TwoInteger "2INTEGER" Integer Integer,
    TwoReal "2REAL" Real Real,
    TwoDoublePrecision "2DOUBLE_PRECISION" DoublePrecision DoublePrecision,
}
