//! Masks passwords in text that a message quotes.
//!
//! It works on the text and not on the tree, because the file may not parse and the key may be
//! misspelt. Every byte keeps its offset.

use std::ops::Range;

pub fn redact(text: &str) -> String {
    let mut redacted = String::with_capacity(text.len());
    // The column of a password's key, while deeper lines may still belong to its value.
    let mut password_column = None;
    for whole in text.split_inclusive('\n') {
        let line = whole.trim_end();
        let indent = line.len() - line.trim_start().len();
        let masks = if password_column.is_some_and(|column| line.is_empty() || indent > column) {
            [Some(indent..line.len()), None]
        } else {
            let value = after_secret_key(line);
            password_column =
                (value.is_some() && !line[indent..].starts_with('#')).then_some(indent);
            [value, in_url(line)]
        };
        for (at, character) in whole.char_indices() {
            match masks.iter().flatten().any(|mask| mask.contains(&at)) {
                true => redacted.extend(std::iter::repeat_n('*', character.len_utf8())),
                false => redacted.push(character),
            }
        }
    }
    redacted
}

pub fn names_a_secret(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let others = ["pass", "pw", "pwd", "secret", "sslpassword", "db_password", "authorization"];
    others.contains(&&*word)
        || (word.len().abs_diff(8) <= 2 && strsim::osa_distance(&word, "password") <= 2)
}

/// The rest of the line after `password:` or `password=`.
fn after_secret_key(line: &str) -> Option<Range<usize>> {
    let mut end = 0;
    let ends_word = |c: char| !c.is_alphanumeric() && !"_-./".contains(c);
    let key = line.split_inclusive(ends_word).find(|word| {
        end += word.len();
        names_a_secret(word.trim_end_matches(ends_word))
    });
    let value = line[end..].trim_start_matches([':', '=', ' ', '\t']);
    key.map(|_| line.len() - value.len()..line.len())
}

/// The password in `USER:PASSWORD@HOST`.
fn in_url(line: &str) -> Option<Range<usize>> {
    let end = line.rfind('@')?;
    let before = &line[..end];
    let user = before.find("://").map(|at| at + 3).or_else(|| before.rfind(' ')).unwrap_or(0);
    Some(user + before[user..].find(':')? + 1..end)
}
