//! What must hold of everything that picket parses, for any input. A unit test tries seeded samples,
//! and the fuzzer goes on from those.

mod headers;
mod records;
mod requests;
#[cfg(test)]
#[path = "../samples.rs"]
mod samples;

/// Panics if the property is broken. `None` is an input that was refused, or of which it says nothing.
type Check = fn(&[u8]) -> Option<()>;

/// Each has a name, and a pattern for its samples.
pub const ALL: [(&str, Check, &str); 11] = [
    ("path", requests::a_match_stands_as_a_prefix_and_with_more_slashes, requests::PATH),
    ("key-in-path", requests::a_key_comes_back_whole_from_a_path, "(?s-u).{1,12}"),
    ("key-as-text", requests::a_key_comes_back_whole_from_a_query_or_a_body, "(?s).{1,20}"),
    ("json", requests::a_bodys_key_is_the_one_that_a_full_parser_finds, requests::BODY),
    ("greeting", requests::a_greeting_ignores_packet_borders, requests::GREETING),
    ("baggage", headers::baggage_holds_no_context_but_pickets_own, headers::BAGGAGE),
    ("context", headers::a_context_that_was_changed_is_worthless, headers::CHANGE),
    ("stamp", headers::the_resource_gets_only_the_stamp_that_was_checked, headers::STAMP),
    ("forwarded", headers::a_forward_needs_the_token_and_is_passed_on_whole, headers::FORWARD),
    ("record", records::a_record_means_the_same_when_written_again, records::RECORDS),
    ("store", records::a_member_keeps_the_promises_whatever_the_store_holds, records::RECORDS),
];

fn lines(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == b'\n')
}

#[test]
fn every_parser_keeps_its_properties_on_seeded_samples() {
    for (name, check, pattern) in ALL {
        let applies = |sample: &Vec<u8>| {
            let checked = std::panic::catch_unwind(|| check(sample));
            checked.unwrap_or_else(|_| panic!("{name}: {}", sample.escape_ascii())).is_some()
        };
        let applied = samples::of(pattern).take(500).filter(applies).count();
        assert!(applied >= 25, "{name} applies to only {applied} samples");
    }
}
