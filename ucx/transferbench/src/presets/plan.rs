//! The tests of a preset, and where in its figures their results go.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Inputs, Planner};
use crate::bench::Bench;
use crate::job::Tuning;
use crate::results::{Figure, Shape, TestResult, median};
use crate::script::sizes;
use crate::transfer::{Transfer, spell_size};

/// What a cell shows of a test.
#[derive(Clone, Copy)]
pub enum Metric {
    Transfer(usize),
    Sum,
    Slowest,
}

impl Metric {
    fn of(self, test: &TestResult) -> f64 {
        let all = (0..test.transfers.len()).map(|nth| test.bandwidth(nth));
        match self {
            Self::Transfer(nth) => test.bandwidth(nth),
            Self::Sum => all.sum(),
            Self::Slowest => all.fold(f64::INFINITY, f64::min),
        }
    }
}

/// One test.
pub struct Trial {
    pub transfers: Vec<Transfer>,
    /// Settings of its own, and what they are called.
    variant: Option<(String, Tuning)>,
    figure: usize,
    cells: Vec<(String, String, Metric)>,
}

impl Trial {
    pub fn show(&mut self, row: impl ToString, column: impl ToString, metric: Metric) -> &mut Self {
        self.cells
            .push((row.to_string(), column.to_string(), metric));
        self
    }

    /// Adds a transfer that has a cell of its own.
    pub fn add(&mut self, transfer: Transfer, row: impl ToString, column: impl ToString) {
        self.show(row, column, Metric::Transfer(self.transfers.len()));
        self.transfers.push(transfer);
    }

    pub fn vary(&mut self, name: &str, tuning: &Tuning) {
        self.variant = Some((name.to_owned(), tuning.clone()));
    }
}

#[derive(Default)]
pub struct Plan {
    figures: Vec<Figure>,
    pub trials: Vec<Trial>,
}

impl Plan {
    pub fn new(figure: Figure) -> Self {
        Self {
            figures: vec![figure],
            trials: Vec::new(),
        }
    }

    /// Later tests go into this figure.
    pub fn begin(&mut self, figure: Figure) {
        self.figures.push(figure);
    }

    /// Adds a test. One that stays without transfers is left out.
    pub fn trial(&mut self, transfers: impl IntoIterator<Item = Transfer>) -> &mut Trial {
        let (transfers, figure, nth) = (
            transfers.into_iter().collect(),
            self.figures.len() - 1,
            self.trials.len(),
        );
        self.trials.push(Trial {
            transfers,
            variant: None,
            figure,
            cells: Vec::new(),
        });
        &mut self.trials[nth]
    }

    /// A cell that is measured several times gets the median.
    fn run(mut self, bench: &mut Bench) -> Result<Vec<Figure>> {
        let (usual, mut metrics) = (bench.tuning.clone(), BTreeMap::<_, Vec<f64>>::new());
        for trial in &self.trials {
            (bench.variant, bench.tuning) = trial
                .variant
                .clone()
                .unwrap_or_else(|| (String::new(), usual.clone()));
            let result = bench.run(&trial.transfers)?;
            for (row, column, metric) in &trial.cells {
                let values = metrics.entry((trial.figure, row, column)).or_default();
                values.push(metric.of(result));
                self.figures[trial.figure].set(row, column, median(values.clone()));
            }
        }
        bench.tuning = usual;
        self.figures
            .retain(|figure| figure.values().next().is_some());
        Ok(self.figures)
    }
}

/// Of a sweep of sizes, the results keep the last size's figures and a curve for each.
pub fn carry_out(planner: Planner, bytes: usize, bench: &mut Bench) -> Result<()> {
    let sizes = sizes(bytes, bench.settings)?;
    let plan_for = |size, bench: &Bench| -> Result<Plan> {
        let mut plan = planner(Inputs::of(bench, size))?;
        plan.trials.retain(|trial| !trial.transfers.is_empty());
        Ok(plan)
    };
    let largest = plan_for(sizes[sizes.len() - 1], bench)?;
    ensure!(
        !largest.trials.is_empty(),
        "these devices and settings leave no transfer to run"
    );
    largest
        .trials
        .iter()
        .try_for_each(|trial| bench.validate(&trial.transfers))?;
    bench.progress.tests = Some(largest.trials.len() * sizes.len());

    let mut curves = Figure::new(Shape::Curves, "Mean of each table, by size", "Bytes");
    for &size in &sizes {
        bench.figures.clear();
        for mut figure in plan_for(size, bench)?.run(bench)? {
            let mean = figure.values().sum::<f64>() / figure.values().count() as f64;
            curves.set(spell_size(size), &figure.title, mean);
            figure.title += &format!(", {}", spell_size(size));
            bench.show(figure)?;
        }
    }
    if sizes.len() > 1 {
        bench.show(curves)?;
    }
    Ok(())
}
