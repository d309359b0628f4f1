//! How a host stores numbers, and how they are carried from one way to another.

use std::ffi::c_long;

use rustc_apfloat::{Float, FloatConvert, ieee};

use crate::Scalar;
use crate::{Result, error};

/// The order of a number's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    /// The least significant comes first.
    Little,
    /// The most significant comes first.
    Big,
}

/// The format of C's `long double`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LongDouble {
    /// The x87's 80 bits, in 16 bytes.
    X87,
    /// The x87's 80 bits, in 12 bytes.
    ShortX87,
    /// IEEE binary128.
    Quad,
    /// IEEE binary64, as a `double`.
    Double,
}

/// All that differs between hosts in how numbers are stored. It fits in a packet's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Representation(u8);

const BIG_ENDIAN: u8 = 1;
const SHORT_LONG: u8 = 2;
const SHORT_WIDE_CHAR: u8 = 4;
const LONG_DOUBLE_SHIFT: u32 = 3;

impl Representation {
    /// That of this host.
    pub const NATIVE: Self = Self::new(
        if cfg!(target_endian = "big") { ByteOrder::Big } else { ByteOrder::Little },
        size_of::<c_long>(),
        if cfg!(target_arch = "x86_64") { LongDouble::X87 } else { LongDouble::Quad },
    );

    /// The standard's portable one.
    pub const EXTERNAL32: Self =
        Self(Self::new(ByteOrder::Big, 4, LongDouble::Quad).0 | SHORT_WIDE_CHAR);

    /// The one in whose sizes ranks measure data when they must agree. No host's are larger.
    pub const CANONICAL: Self = Self::new(ByteOrder::Little, 8, LongDouble::X87);

    /// How many bits [`to_bits`](Self::to_bits) uses.
    pub(crate) const BITS: u32 = LONG_DOUBLE_SHIFT + 2;

    /// That of a host whose `long` has `long_bytes`: 4 or 8.
    pub const fn new(order: ByteOrder, long_bytes: usize, long_double: LongDouble) -> Self {
        assert!(long_bytes == 4 || long_bytes == 8);
        let order = if matches!(order, ByteOrder::Big) { BIG_ENDIAN } else { 0 };
        let long = if long_bytes == 4 { SHORT_LONG } else { 0 };
        Self(order | long | (long_double as u8) << LONG_DOUBLE_SHIFT)
    }

    /// A byte that tells it from all others.
    #[inline(always)]
    pub fn to_bits(self) -> u8 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    #[inline]
    pub fn from_bits(bits: u8) -> Self {
        Self(bits % (1 << Self::BITS))
    }

    /// How many bytes a `scalar` takes.
    pub const fn size_of(self, scalar: Scalar) -> usize {
        match scalar {
            Scalar::I8 | Scalar::U8 => 1,
            Scalar::I16 | Scalar::U16 | Scalar::F16 => 2,
            Scalar::I32 | Scalar::U32 | Scalar::F32 => 4,
            Scalar::I64 | Scalar::U64 | Scalar::F64 => 8,
            Scalar::I128 | Scalar::F128 => 16,
            Scalar::Long | Scalar::ULong if self.0 & SHORT_LONG != 0 => 4,
            Scalar::Long | Scalar::ULong => 8,
            Scalar::WideChar if self.0 & SHORT_WIDE_CHAR != 0 => 2,
            Scalar::WideChar => 4,
            Scalar::LongDouble => match self.long_double() {
                LongDouble::X87 | LongDouble::Quad => 16,
                LongDouble::ShortX87 => 12,
                LongDouble::Double => 8,
            },
        }
    }

    const fn long_double(self) -> LongDouble {
        let all = [LongDouble::X87, LongDouble::ShortX87, LongDouble::Quad, LongDouble::Double];
        all[(self.0 >> LONG_DOUBLE_SHIFT) as usize]
    }

    /// Rewrites the scalars in `input` as `to` stores them, in `output`, which has room for just
    /// those. Fails, once all the others are written, if an integer does not fit.
    pub fn convert(self, to: Self, scalar: Scalar, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (from_size, to_size) = (self.size_of(scalar), to.size_of(scalar));
        let changes_format = scalar == Scalar::LongDouble && self.long_double() != to.long_double();
        if from_size == to_size && !changes_format {
            output.copy_from_slice(input);
            if (self.0 ^ to.0) & BIG_ENDIAN != 0 {
                reverse_each(output, to_size);
            }
            return Ok(());
        }
        let mut result = Ok(());
        for (input, output) in input.chunks_exact(from_size).zip(output.chunks_exact_mut(to_size)) {
            let mut bits = self.load(input);
            if changes_format {
                bits = to.long_double().narrow(self.long_double().widen(bits));
            } else {
                let is_signed = scalar == Scalar::Long;
                bits = extend(bits, from_size, is_signed);
                if result.is_ok() && extend(bits, to_size, is_signed) != bits {
                    result = Err(too_large(bits.cast_signed(), to_size));
                }
            }
            to.store(bits, output);
        }
        result
    }

    fn load(self, bytes: &[u8]) -> u128 {
        let append = |bits: u128, &byte: &u8| bits << 8 | u128::from(byte);
        match self.0 & BIG_ENDIAN {
            0 => bytes.iter().rfold(0, append),
            _ => bytes.iter().fold(0, append),
        }
    }

    fn store(self, bits: u128, bytes: &mut [u8]) {
        bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
        if self.0 & BIG_ENDIAN != 0 {
            bytes.reverse();
        }
    }
}

impl LongDouble {
    /// Binary128 holds every value of the others exactly.
    fn widen(self, bits: u128) -> ieee::Quad {
        match self {
            // The padding holds anything.
            Self::X87 | Self::ShortX87 => {
                ieee::X87DoubleExtended::from_bits(bits % (1 << 80)).convert(&mut false).value
            }
            Self::Quad => ieee::Quad::from_bits(bits),
            Self::Double => ieee::Double::from_bits(bits).convert(&mut false).value,
        }
    }

    fn narrow(self, value: ieee::Quad) -> u128 {
        match self {
            Self::X87 | Self::ShortX87 => {
                ieee::X87DoubleExtended::to_bits(value.convert(&mut false).value)
            }
            Self::Quad => value.to_bits(),
            Self::Double => ieee::Double::to_bits(value.convert(&mut false).value),
        }
    }
}

/// The value of the low `size` bytes of `bits`.
fn extend(bits: u128, size: usize, is_signed: bool) -> u128 {
    let spare = u128::BITS - 8 * size as u32;
    match is_signed {
        true => ((bits << spare).cast_signed() >> spare).cast_unsigned(),
        false => bits << spare >> spare,
    }
}

fn reverse_each(bytes: &mut [u8], size: usize) {
    // A size that the compiler knows makes each reversal one instruction.
    fn fixed<const SIZE: usize>(bytes: &mut [u8]) {
        bytes.as_chunks_mut::<SIZE>().0.iter_mut().for_each(|scalar| scalar.reverse());
    }
    match size {
        1 => {}
        4 => fixed::<4>(bytes),
        8 => fixed::<8>(bytes),
        _ => bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse),
    }
}

#[cold]
fn too_large(value: i128, size: usize) -> crate::Error {
    error!(
        Conversion,
        "the value {value} does not fit the {size} bytes that its type has where it is going: use \
         a type of fixed width, such as MPI_INT64_T"
    )
}
