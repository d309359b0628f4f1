//! Complex numbers as elements.

use num_complex::Complex;
use weft_comm::{Datatype, Predefined};

use crate::element::numbers;
use crate::op::combine;
use crate::{Element, Product, Sum};

numbers! {
    Complex<f32> => CFloatComplex,
    Complex<f64> => CDoubleComplex,
}

combine!(true, [Complex<f32>, Complex<f64>], Sum => |a, b| a + b);
combine!(true, [Complex<f32>, Complex<f64>], Product => |a, b| a * b);
