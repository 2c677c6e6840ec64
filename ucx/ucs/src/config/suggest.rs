//! Guessing what a mistyped word meant.

/// The candidate nearest to `word`, if a typo can explain the difference.
///
/// Letter case is ignored, and the earlier candidate wins a tie.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_ascii_lowercase();
    let typos = (word.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= typos)
        .map(|candidate| {
            let distance = strsim::osa_distance(&word, &candidate.to_ascii_lowercase());
            (distance, candidate)
        })
        .filter(|&(distance, _)| distance <= typos && distance < word.len())
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::closest;

    #[test]
    fn finds_typos_and_nothing_else() {
        let names = ["self", "posix", "tcp", "y"];
        assert_eq!(closest("tpc", names), Some("tcp"));
        assert_eq!(closest("POSX", names), Some("posix"));
        assert_eq!(closest("pigeon", names), None);
        assert_eq!(closest("x", names), None);
        assert_eq!(closest("", names), None);
    }
}
