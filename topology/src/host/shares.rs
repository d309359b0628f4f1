//! Splits a host's CPUs among its ranks.
//!
//! hwloc's own `distrib` weighs by hardware threads alone. Where cores differ in their number of
//! threads, it puts two ranks on one core and leaves another core without any.

use super::Part;

/// Gives each rank CPUs of its own, and whole cores if there are enough.
pub(super) fn split(machine: &Part, ranks: usize) -> Option<Vec<Vec<usize>>> {
    let room: fn(&Part) -> usize =
        if ranks <= machine.cores { |part| part.cores } else { |part| part.cpus.len() };
    (ranks <= room(machine)).then(|| divide(std::slice::from_ref(machine), ranks, room))
}

/// Cuts only between the given parts until one is left, so no rank straddles half of two.
fn divide(parts: &[Part], ranks: usize, room: fn(&Part) -> usize) -> Vec<Vec<usize>> {
    match parts {
        _ if ranks == 1 => vec![Part::cpus_of(parts)],
        [only] => divide(&only.parts, ranks, room),
        _ => {
            let (cut, ranks_before) = fairest_cut(parts, ranks, room);
            let mut shares = divide(&parts[..cut], ranks_before, room);
            shares.extend(divide(&parts[cut..], ranks - ranks_before, room));
            shares
        }
    }
}

/// Where to cut, and how many ranks go before the cut, to give the poorer side the most for each rank.
fn fairest_cut(parts: &[Part], ranks: usize, room: fn(&Part) -> usize) -> (usize, usize) {
    let total: usize = parts.iter().map(room).sum();
    let mut before = 0;
    let cuts = (1..parts.len()).map(|cut| {
        before += room(&parts[cut - 1]);
        let after = total - before;
        let in_proportion = (ranks * before + total / 2) / total;
        let ranks_before =
            in_proportion.clamp(ranks.saturating_sub(after).max(1), before.min(ranks - 1));
        let each = |room: usize, ranks: usize| room as f64 / ranks as f64;
        (each(before, ranks_before).min(each(after, ranks - ranks_before)), cut, ranks_before)
    });
    let (_, cut, ranks_before) = cuts.max_by(|a, b| a.0.total_cmp(&b.0)).expect("two parts");
    (cut, ranks_before)
}
