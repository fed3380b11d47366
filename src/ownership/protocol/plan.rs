//! The even spread of one lease's shards, with the fewest moves.
//!
//! Members that see the same records make the same plan, and a move that is carried out leaves the
//! rest of the plan as it was. So they all act at once, with no coordinator and no collisions.

/// A shard as the plan sees it. Numbers are indexes into the candidates, in an order that all share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whose {
    Held(usize),
    /// Released to this candidate, which has not claimed it yet.
    Reserved(usize),
    Vacant,
    /// Held by a member that is handing everything on.
    Leaving,
    /// Neither free nor about to be.
    Pinned,
}

/// Each shard that must move, with the candidate that is to get it.
pub fn moves(shards: &[Whose], candidates: usize) -> Vec<(u32, usize)> {
    if candidates == 0 {
        return Vec::new();
    }
    let mut loads = vec![0; candidates];
    for whose in shards {
        if let Whose::Held(candidate) | Whose::Reserved(candidate) = whose {
            loads[*candidate] += 1;
        }
    }
    let movable = shards.iter().filter(|whose| **whose != Whose::Pinned).count();
    let quotas = quotas(&loads, movable);
    let mut surplus: Vec<_> =
        loads.iter().zip(&quotas).map(|(load, quota)| load.saturating_sub(*quota)).collect();
    let mut openings = (0..candidates)
        .flat_map(|at| std::iter::repeat_n(at, quotas[at].saturating_sub(loads[at])));
    let mut moves = Vec::new();
    for (shard, whose) in shards.iter().enumerate() {
        let to = match *whose {
            Whose::Reserved(candidate) => Some(candidate),
            Whose::Held(holder) if surplus[holder] > 0 => {
                surplus[holder] -= 1;
                openings.next()
            }
            Whose::Vacant | Whose::Leaving => openings.next(),
            Whose::Held(_) | Whose::Pinned => None,
        };
        moves.extend(to.map(|to| (shard as u32, to)));
    }
    moves
}

/// The remainder goes first to those who have it already, so a leader is never displaced.
fn quotas(loads: &[usize], shards: usize) -> Vec<usize> {
    let share = shards / loads.len();
    let mut order: Vec<usize> = (0..loads.len()).collect();
    order.sort_by_key(|candidate| loads[*candidate] <= share);
    let mut quotas = vec![share; loads.len()];
    for candidate in order.into_iter().take(shards % loads.len()) {
        quotas[candidate] += 1;
    }
    quotas
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_lease(random: &mut fastrand::Rng) -> (Vec<Whose>, usize) {
        let candidates = random.usize(1..8);
        let shards = (0..random.usize(1..40)).map(|_| match random.u8(..8) {
            0 => Whose::Vacant,
            1 => Whose::Leaving,
            2 => Whose::Pinned,
            _ => Whose::Held(random.usize(..candidates).min(random.usize(..candidates))),
        });
        (shards.collect(), candidates)
    }

    #[test]
    fn moves_made_in_any_order_leave_the_rest_of_the_plan_and_end_in_an_even_spread() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut shards, candidates) = any_lease(&mut random);
            let mut left = moves(&shards, candidates);
            while !left.is_empty() {
                let (shard, to) = left.remove(random.usize(..left.len()));
                shards[shard as usize] = Whose::Held(to);
                assert_eq!(moves(&shards, candidates), left, "seed {seed}");
            }
            let load = |at| shards.iter().filter(|whose| **whose == Whose::Held(at)).count();
            let loads: Vec<_> = (0..candidates).map(load).collect();
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "seed {seed}");
            assert!(!shards.contains(&Whose::Vacant) && !shards.contains(&Whose::Leaving));
        }
    }

    #[test]
    fn a_newcomer_gets_its_share_and_nothing_else_moves() {
        let shards: Vec<_> = (0..64).map(|shard| Whose::Held(1 + shard % 3)).collect();
        let moves = moves(&shards, 4);
        assert_eq!(moves.len(), 16);
        assert!(moves.iter().all(|(_, to)| *to == 0));
    }

    #[test]
    fn a_leader_is_not_displaced() {
        for leader in 0..3 {
            assert_eq!(moves(&[Whose::Held(leader)], 3), []);
        }
    }
}
