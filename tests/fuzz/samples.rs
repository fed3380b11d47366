//! Random inputs that match a pattern. They are the same in every run.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

pub fn of(pattern: &str) -> impl Iterator<Item = Vec<u8>> {
    let strategy = proptest::string::bytes_regex(pattern).unwrap();
    let mut runner = TestRunner::deterministic();
    std::iter::repeat_with(move || strategy.new_tree(&mut runner).unwrap().current())
}
