//! Sets of CPUs, and the affinity of threads. libc's `cpu_set_t` holds only 1,024 CPUs, and the kernel of a
//! larger host refuses to fill one.

use std::io::{self, ErrorKind};
use std::num::NonZero;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

const WORD_BITS: usize = u64::BITS as usize;
/// The lengths of the first and of the longest mask that the kernel is asked to fill.
const MIN_MASK_WORDS: usize = 1024 / WORD_BITS;
const MAX_MASK_WORDS: usize = (1 << 20) / WORD_BITS;

/// Any number of CPUs, by the kernel's numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuSet {
    /// A bit for each CPU. The last word is not zero, so equal sets have equal words.
    words: Vec<u64>,
}

impl CpuSet {
    /// The CPUs that the calling thread may run on.
    pub fn of_this_thread() -> io::Result<Self> {
        Self::of_process(None)
    }

    /// The CPUs that the first thread of `process` may run on. `None` stands for the calling thread.
    pub fn of_process(process: Option<Pid>) -> io::Result<Self> {
        let mut words = vec![0_u64; MIN_MASK_WORDS];
        loop {
            let (bytes, mask) = (size_of_val(&words[..]), words.as_mut_ptr().cast());
            // SAFETY: `mask` has room for `bytes`.
            if unsafe { libc::sched_getaffinity(Pid::as_raw(process), bytes, mask) } == 0 {
                return Ok(Self::from_words(words));
            }
            // The mask must have room for every CPU that the host could have.
            let cause = io::Error::last_os_error();
            if cause.kind() != ErrorKind::InvalidInput || words.len() >= MAX_MASK_WORDS {
                return Err(cause);
            }
            words.resize(2 * words.len(), 0);
        }
    }

    /// Lets the calling thread run on just these CPUs. It only makes a system call, so it may be used between
    /// `fork` and `exec`.
    pub fn bind_this_thread(&self) -> io::Result<()> {
        self.bind_process(None)
    }

    /// Lets the first thread of `process` run on just these CPUs. `None` stands for the calling thread.
    pub fn bind_process(&self, process: Option<Pid>) -> io::Result<()> {
        let (bytes, mask) = (size_of_val(self.words()), self.words.as_ptr().cast());
        // SAFETY: `mask` has `bytes`. The kernel takes the CPUs beyond them as absent.
        match unsafe { libc::sched_setaffinity(Pid::as_raw(process), bytes, mask) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The set that has CPU `n` if bit `n % 64` of word `n / 64` is set.
    pub fn from_words(mut words: Vec<u64>) -> Self {
        words.truncate(words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1));
        Self { words }
    }

    /// The set as [`from_words`](Self::from_words) takes it.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// How many CPUs the set has.
    pub fn count(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Whether the set has `cpu`.
    pub fn contains(&self, cpu: usize) -> bool {
        self.words.get(cpu / WORD_BITS).is_some_and(|word| word >> (cpu % WORD_BITS) & 1 != 0)
    }

    /// Whether the set has every CPU of `other`.
    pub fn holds(&self, other: &Self) -> bool {
        let mut pairs = self.words.iter().zip(&other.words).rev();
        self.words.len() >= other.words.len() && pairs.all(|(ours, theirs)| theirs & !ours == 0)
    }

    /// The CPUs, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let words = self.words.iter().enumerate().filter(|(_, word)| **word != 0);
        let cpus = words.flat_map(|(index, _)| index * WORD_BITS..(index + 1) * WORD_BITS);
        cpus.filter(|&cpu| self.contains(cpu))
    }
}

impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut words = Vec::new();
        for cpu in cpus {
            words.resize(words.len().max(cpu / WORD_BITS + 1), 0);
            words[cpu / WORD_BITS] |= 1 << (cpu % WORD_BITS);
        }
        Self { words }
    }
}

/// How many CPUs the calling thread can use: the lesser of its affinity and its cgroup's quota.
pub fn usable_cpus() -> usize {
    // On a host with more than 1,024 CPUs the standard library ignores the affinity.
    let most = std::thread::available_parallelism().map_or(1, NonZero::get);
    CpuSet::of_this_thread().map_or(most, |cpus| cpus.count().min(most))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_holds_cpus_of_any_number() {
        let cpus = [0, 63, 64, 1023, 1024, 8191, 70_000];
        let all = CpuSet::from_iter(cpus.into_iter().rev());
        assert_eq!((Vec::from_iter(all.iter()), all.count()), (cpus.into(), 7));
        assert!(all.contains(1024) && !all.contains(1025) && !all.contains(usize::MAX));
        let holds = |part: &[usize]| all.holds(&part.iter().copied().collect());
        assert!(holds(&[]) && holds(&[63, 8191]) && holds(&cpus));
        assert!(!holds(&[1, 8191]) && !holds(&[0, 2048]) && !holds(&[0, 80_000]));
        assert_eq!(CpuSet::from_words(vec![0, 2, 0, 0]), CpuSet::from_iter([65]));
    }

    #[test]
    fn kernel_takes_masks_shorter_and_longer_than_its_own() {
        let test = || {
            let last = CpuSet::of_this_thread().unwrap().iter().last().unwrap();
            for absent in [None, Some(100_000)] {
                CpuSet::from_iter(absent.into_iter().chain([last])).bind_this_thread().unwrap();
                assert_eq!(CpuSet::of_this_thread().unwrap(), CpuSet::from_iter([last]));
                assert_eq!((rustix::thread::sched_getcpu(), usable_cpus()), (last, 1));
            }
            assert!(CpuSet::from_iter([100_000]).bind_this_thread().is_err());
        };
        std::thread::spawn(test).join().unwrap();
    }
}
