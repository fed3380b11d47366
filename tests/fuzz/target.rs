//! The fuzzer, which `tests/fuzz/run` builds and runs. An input's first byte picks the property.

#![no_main]

mod samples;

use picket::properties::ALL;

libfuzzer_sys::fuzz_target!(init: seed_corpus(), |input: &[u8]| {
    if let Some((pick, input)) = input.split_first()
        && let Some((_, check, _)) = ALL.get(usize::from(*pick))
    {
        check(input);
    }
});

fn seed_corpus() {
    let Ok(folder) = std::env::var("FUZZ_CORPUS") else { return };
    for (pick, (name, _, pattern)) in (0..).zip(ALL) {
        for (number, sample) in samples::of(pattern).take(100).enumerate() {
            let input = [vec![pick], sample].concat();
            std::fs::write(format!("{folder}/{name}-{number}"), input).unwrap();
        }
    }
}
