//! Sums have the bits of a plain loop, at every length and alignment.

use ucx_arch::sum::{sum, total};

#[test]
fn each_destination_gets_the_sum_and_nothing_beyond_it() {
    let values = Vec::from_iter((0..200).map(|at| 1.0 / (at as f32 + 0.3)));
    for (len, count) in (0..100).flat_map(|len| [1, 2, 8].map(|count| (len, count))) {
        let sources = Vec::from_iter((0..count).map(|nth| &values[7 * nth + 1..][..len]));
        let plain = |at: usize| sources.iter().fold(0.0, |total, source| total + source[at]);
        let expected = Vec::from_iter((0..len).map(plain).chain([-1.0]));

        let (mut one, mut other) = (vec![-1.0; len + 1], vec![-1.0; len + 2]);
        sum(&mut [&mut one, &mut other[1..]], &sources);
        assert_eq!([&one, &other[1..]], [&expected; 2], "{count} of {len}");
    }
}

#[test]
fn a_total_counts_every_value() {
    let values = Vec::from_iter((1..=100_u8).map(f32::from));
    for len in 0..=values.len() {
        assert_eq!(total(&values[..len]), (len * (len + 1) / 2) as f32);
    }
}
