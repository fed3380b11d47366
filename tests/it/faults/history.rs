//! What the resources did and what the clients were told, and the checks of one against the other.

use std::collections::{HashMap, HashSet};

/// A request, in the order in which its resource served it.
#[derive(Clone, Debug)]
pub struct Served {
    pub key: String,
    pub shard: String,
    pub fence: u64,
    /// The value that its handler had read, and the one that it wrote. Each value is written once.
    pub write: Option<(u64, u64)>,
}

/// What the clients were told of the values that they sent. Of the rest they know nothing.
#[derive(Clone, Default)]
pub struct Told {
    pub applied: Vec<u64>,
    pub not_applied: Vec<u64>,
    /// For each key, the newest value that was acknowledged.
    pub latest: HashMap<String, u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Violations {
    /// Writes that overwrote an acknowledged value which their handler had not read.
    pub lost_updates: usize,
    /// Writes under a lower fence than their resource had served for that shard.
    pub stale_writes: usize,
    /// Writes that did not follow from the value before them, acknowledged or not.
    pub overlaps: usize,
    pub acknowledged_but_absent: usize,
    pub refused_but_applied: usize,
    pub applied_twice: usize,
}

pub fn check(resources: &[Vec<Served>], told: &Told) -> Violations {
    let acknowledged: HashSet<_> = told.applied.iter().collect();
    let (mut found, mut written) = (Violations::default(), HashSet::new());
    for history in resources {
        let (mut marks, mut values) = (HashMap::new(), HashMap::new());
        for served in history {
            let mark = marks.entry(&served.shard).or_insert(0);
            *mark = served.fence.max(*mark);
            let Some((read, value)) = served.write else { continue };
            let overwritten = values.insert(&served.key, value).unwrap_or(0);
            found.stale_writes += usize::from(served.fence < *mark);
            found.overlaps += usize::from(read != overwritten);
            found.lost_updates +=
                usize::from(read != overwritten && acknowledged.contains(&overwritten));
            found.applied_twice += usize::from(!written.insert(value));
        }
    }
    found.acknowledged_but_absent = told.applied.iter().filter(|it| !written.contains(it)).count();
    found.refused_but_applied = told.not_applied.iter().filter(|it| written.contains(it)).count();
    found
}

#[test]
fn each_kind_of_violation_is_found() {
    let write = |fence, read, value| Served {
        key: "k".into(),
        shard: "s".into(),
        fence,
        write: Some((read, value)),
    };
    let told = Told { applied: vec![1, 9], not_applied: vec![2], ..Told::default() };
    let found = check(&[vec![write(6, 0, 1), write(5, 0, 2), write(6, 2, 2)]], &told);
    let one_of_each = Violations {
        lost_updates: 1,
        stale_writes: 1,
        overlaps: 1,
        acknowledged_but_absent: 1,
        refused_but_applied: 1,
        applied_twice: 1,
    };
    assert_eq!(found, one_of_each);
}
