//! Choosing the lengths of a grid's dimensions.

use weft_core::{Result, error};

/// Replaces each 0 in `lengths` so that the grid has `ranks` places. The new lengths descend. The longest and the
/// shortest differ by as little as can be, and then each from the shortest on is as long as can be.
pub fn balance(ranks: u32, lengths: &mut [usize]) -> Result<()> {
    if ranks == 0 {
        return Err(error!(Dims, "a grid cannot have 0 ranks: use 1 or more"));
    }
    let fixed = lengths.iter().fold(1_usize, |all, &length| all.saturating_mul(length.max(1)));
    let (rest, free) = (ranks as usize / fixed, lengths.iter().filter(|&&it| it == 0).count());
    if rest * fixed != ranks as usize || (free == 0 && rest != 1) {
        let remedy = "make the lengths that are given divide it, and leave 0 for the rest";
        return Err(error!(Dims, "a grid of {lengths:?} cannot have {ranks} ranks: {remedy}"));
    }
    let small: Vec<_> =
        (1..=rest.isqrt()).filter(|divisor| rest.is_multiple_of(*divisor)).collect();
    let mut divisors = small.clone();
    divisors.extend(small.iter().rev().map(|divisor| rest / divisor));
    divisors.dedup();
    let mut factors = closest_factors(rest, free, &divisors);
    for length in lengths.iter_mut().filter(|length| **length == 0) {
        *length = factors.pop().unwrap_or(1);
    }
    Ok(())
}

/// The `count` factors of `number` that lie closest together, with the largest last. Factors of 1
/// may be left out.
fn closest_factors(number: usize, count: usize, divisors: &[usize]) -> Vec<usize> {
    let ends = |factors: &[usize]| match factors {
        [] => (1, 1),
        [least, ..] => (if factors.len() < count { 1 } else { *least }, factors[factors.len() - 1]),
    };
    let mut best = factor(number, count, divisors).expect("a number is a factor of itself");
    for (at, &least) in divisors.iter().enumerate() {
        let (shortest, longest) = ends(&best);
        if least > shortest {
            let end = divisors.partition_point(|&it| it <= least + longest - shortest);
            best = factor(number, count, &divisors[at..end]).unwrap_or(best);
        }
    }
    // A number has fewer factors above 1 than bits.
    let (longest, count) = (ends(&best).1, count.min(usize::BITS as usize));
    best.splice(..0, std::iter::repeat_n(1, count - best.len()));
    let allowed = &divisors[..divisors.partition_point(|&it| it <= longest)];
    for fixed in 1..count {
        let (rest, left) = (best[fixed..].iter().product(), count - fixed);
        let mut larger = (allowed.partition_point(|&it| it <= best[fixed])..allowed.len()).rev();
        if let Some(better) = larger.find_map(|at| factor(rest, left, &allowed[at..])) {
            best.splice(fixed.., better);
        }
    }
    best
}

/// Picks `count` of the ascending `candidates` whose product is `number`, and leaves out factors of
/// 1. The largest is last, and each is as small as the larger ones allow.
fn factor(number: usize, count: usize, candidates: &[usize]) -> Option<Vec<usize>> {
    if candidates.first()?.saturating_pow(count as u32) > number {
        return None;
    } else if number == 1 {
        return Some(Vec::new());
    }
    // Without this test, a large prime would send the search through every way to split the rest.
    let without = |mut rest: usize, &candidate: &usize| {
        while let common @ 2.. = greatest_common_divisor(rest, candidate) {
            rest /= common;
        }
        rest
    };
    if candidates.iter().fold(number, without) > 1 {
        return None;
    }
    candidates.iter().enumerate().find_map(|(at, &largest)| {
        let will_do =
            number.is_multiple_of(largest) && largest.saturating_pow(count as u32) >= number;
        let mut factors =
            will_do.then(|| factor(number / largest, count - 1, &candidates[..=at]))??;
        factors.push(largest);
        Some(factors)
    })
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced<const N: usize>(ranks: u32, mut lengths: [usize; N]) -> Option<[usize; N]> {
        balance(ranks, &mut lengths).ok().map(|()| lengths)
    }

    #[test]
    fn gives_the_standards_examples() {
        assert_eq!(balanced(6, [0, 0]), Some([3, 2]));
        assert_eq!(balanced(7, [0, 0]), Some([7, 1]));
        assert_eq!(balanced(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(balanced(7, [0, 3, 0]), None);
        assert_eq!((balanced(1, []), balanced(2, [])), (Some([]), None));
    }

    #[test]
    fn agrees_with_a_search_of_every_grid() {
        for ranks in (1..400).chain([5040, 6240, 7488]) {
            let triples = (1..=ranks).flat_map(|a| (1..=a).map(move |b| [a, b, ranks / a / b]));
            let best = triples.filter(|&[a, b, c]| c <= b && a * b * c == ranks);
            let best = best.min_by_key(|&[a, _, c]| (a - c, std::cmp::Reverse(c)));
            assert_eq!(balanced(ranks as u32, [0; 3]), best);
        }
    }

    #[test]
    fn finds_lengths_that_are_not_multiples_of_each_other() {
        assert_eq!(balanced(177_408, [0; 3]), Some([66, 56, 48]));
        assert_eq!(balanced(87_120, [0; 4]), Some([22, 22, 15, 12]));
        assert_eq!(balanced(98_784, [0; 5]), Some([14, 14, 9, 8, 7]));
    }

    #[test]
    fn ends_on_the_hardest_numbers() {
        for ranks in
            [2_095_133_040, 2_147_483_647, 1 << 30, 2_079_277_200 / 13 * 11, 720_720 * 2_971]
        {
            for count in [2, 5, 8, 13, 40] {
                let mut lengths = vec![0; count];
                balance(ranks, &mut lengths).unwrap();
                assert!(lengths.iter().rev().is_sorted());
                assert_eq!(lengths.iter().product::<usize>(), ranks as usize);
            }
        }
    }
}
