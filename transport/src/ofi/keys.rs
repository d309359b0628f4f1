//! The keys of memory regions, for providers that leave their choice to weft.

use weft_libfabric_sys as sys;

use super::library::Errno;

/// One system call yields this many random keys.
const KEYS_AT_ONCE: usize = 32;

/// Makes keys that no two live regions share. Not every provider would notice if they did: opx does not.
pub struct KeyMaker {
    /// The size of the provider's keys. `None` if it chooses them itself.
    key_bytes: Option<usize>,
    unused: Vec<u64>,
}

impl KeyMaker {
    pub fn new(key_bytes: Option<usize>) -> Self {
        Self { key_bytes, unused: Vec::new() }
    }

    /// The key for a region with a `number` that no live region has.
    ///
    /// A key of 8 bytes is random, since over TCP it is all that protects the region. Shorter random keys would
    /// collide, so such a key is the number.
    pub fn key_for(&mut self, number: usize) -> Result<u64, Errno> {
        match self.key_bytes {
            None => Ok(0),
            Some(8..) => self.random(),
            Some(bytes) if number as u64 >> (8 * bytes.max(1)) == 0 => Ok(number as u64),
            Some(_) => Err(Errno(sys::FI_ENOKEY)),
        }
    }

    pub fn random(&mut self) -> Result<u64, Errno> {
        if self.unused.is_empty() {
            let mut keys = [0; KEYS_AT_ONCE];
            getrandom::fill(bytemuck::cast_slice_mut(&mut keys)).map_err(|_| Errno(sys::FI_EIO))?;
            self.unused.extend_from_slice(&keys);
        }
        Ok(self.unused.pop().expect("it has been filled"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn keys_are_distinct_and_fit_the_provider() {
        for bytes in [2, 4, 8] {
            let mut maker = KeyMaker::new(Some(bytes));
            let keys: HashSet<_> = (0..1 << 16).map(|it| maker.key_for(it).unwrap()).collect();
            assert_eq!(keys.len(), 1 << 16);
            assert!(keys.iter().all(|&key| u128::from(key) >> (8 * bytes) == 0));
        }
        assert_eq!(KeyMaker::new(Some(2)).key_for(1 << 16), Err(Errno(sys::FI_ENOKEY)));
    }
}
