//! From the spans of each iteration to the results of a test.

use std::collections::BTreeMap;

use crate::executors::Span;
use crate::results::{ExecutorResult, Rate, TestResult, TransferResult, percentile};
use crate::transfer::{Executor, Transfer};

/// The most times that are kept of a test's transfers. The means cover any later ones too.
const MAX_SAMPLES: usize = 1 << 24;

/// From the first start to the last end, in milliseconds.
fn extent(spans: impl Iterator<Item = (f64, f64)>) -> f64 {
    let all = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    all.map_or(0.0, |(start, end)| (end - start).max(0.0) * 1e3)
}

fn deviation(values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt()
}

/// Times are in milliseconds, and for one sub-iteration.
pub struct Timing<'a> {
    transfers: &'a [Transfer],
    repeats: f64,
    pub iterations: usize,
    wall: f64,
    /// Each executor's total, and its transfers.
    executors: BTreeMap<Executor, (f64, Vec<usize>)>,
    /// Each transfer's total, and its samples.
    times: Vec<(f64, Vec<f64>)>,
}

impl<'a> Timing<'a> {
    pub fn new(transfers: &'a [Transfer], sub_iterations: usize) -> Self {
        let mut executors = BTreeMap::<_, (f64, Vec<_>)>::new();
        for (number, transfer) in transfers.iter().enumerate() {
            executors
                .entry(transfer.executor)
                .or_default()
                .1
                .push(number);
        }
        let times = vec![Default::default(); transfers.len()];
        Self {
            transfers,
            repeats: sub_iterations as f64,
            iterations: 0,
            wall: 0.0,
            executors,
            times,
        }
    }

    pub fn add(&mut self, spans: &[Span], wall_seconds: f64) {
        let mut by_transfer = vec![Vec::new(); self.transfers.len()];
        for span in spans {
            if let Some(own) = by_transfer.get_mut(span.transfer) {
                own.push((span.start, span.end));
            }
        }
        for (total, numbers) in self.executors.values_mut() {
            *total += extent(
                numbers
                    .iter()
                    .flat_map(|&number| by_transfer[number].iter().copied()),
            ) / self.repeats;
        }
        for ((total, samples), spans) in self.times.iter_mut().zip(by_transfer) {
            let time = extent(spans.into_iter()) / self.repeats;
            *total += time;
            if samples.len() * self.transfers.len() < MAX_SAMPLES {
                samples.push(time);
            }
        }
        self.wall += wall_seconds * 1e3 / self.repeats;
        self.iterations += 1;
    }

    /// It needs at least one iteration.
    pub fn result(
        self,
        with_ranks: bool,
        percents: &[usize],
        keeps_iterations: bool,
    ) -> TestResult {
        let rate =
            |bytes: usize, total: f64| Rate::new(bytes as u64, total / self.iterations as f64);
        let executors = self.executors.into_iter().map(
            |(Executor { rank, kind, index }, (total, transfers))| {
                let rank = if with_ranks {
                    format!("Rank {rank} ")
                } else {
                    String::new()
                };
                let bytes = transfers
                    .iter()
                    .map(|&number| self.transfers[number].bytes)
                    .sum();
                ExecutorResult {
                    name: format!("{rank}{} {index:02}", kind.name()),
                    rate: rate(bytes, total),
                    transfers,
                }
            },
        );
        let transfers =
            self.transfers
                .iter()
                .zip(self.times)
                .map(|(transfer, (total, samples))| {
                    let mut sorted = samples.clone();
                    sorted.sort_by(f64::total_cmp);
                    let bandwidths = sorted
                        .iter()
                        .map(|&time| Rate::new(transfer.bytes as u64, time).gigabytes_per_second);
                    TransferResult {
                        description: transfer.describe(with_ranks),
                        route: None,
                        rate: rate(transfer.bytes, total),
                        deviation_milliseconds: deviation(sorted.iter().copied()),
                        deviation_gigabytes_per_second: deviation(bandwidths),
                        percentile_milliseconds: percents
                            .iter()
                            .map(|&percent| (percent, percentile(&sorted, percent)))
                            .collect(),
                        iteration_milliseconds: if keeps_iterations {
                            samples
                        } else {
                            Vec::new()
                        },
                    }
                });
        TestResult {
            iterations: self.iterations,
            aggregate: rate(
                self.transfers.iter().map(|transfer| transfer.bytes).sum(),
                self.wall,
            ),
            executors: executors.collect(),
            transfers: transfers.collect(),
            ..TestResult::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grammar::Script;

    #[test]
    fn times_run_from_the_first_start_to_the_last_end() {
        let script = Script::parse(
            String::new(),
            "2 2 C0 C0 C0 C0 C0 C1",
            &crate::machine::example(1),
        )
        .unwrap();
        let transfers = script.tests().next().unwrap().with_size(3_000_000_000);
        let mut timing = Timing::new(&transfers, 2);
        let span = |transfer, start, end| Span {
            transfer,
            start,
            end,
        };
        timing.add(
            &[span(0, 1.0, 2.0), span(0, 2.0, 3.0), span(1, 2.0, 5.0)],
            6.0,
        );
        timing.add(&[span(0, 0.0, 4.0), span(1, 1.0, 4.0)], 6.0);

        let result = timing.result(false, &[50, 99], false);
        let rates = [
            result.transfers[0].rate,
            result.executors[0].rate,
            result.aggregate,
        ];
        assert_eq!(
            rates.map(|rate| rate.milliseconds),
            [1500.0, 2000.0, 3000.0]
        );
        assert_eq!(rates.map(|rate| rate.gigabytes_per_second), [2.0, 3.0, 2.0]);
        assert_eq!(
            result.transfers[0].percentile_milliseconds,
            [(50, 1000.0), (99, 2000.0)].into()
        );
        assert_eq!(result.transfers[0].deviation_milliseconds, 500.0);
    }
}
