//! Curves, as SVG.

use ucx_format::plot::{self, Axis, Curve};

use crate::results::Figure;

const MOST_LABELS: usize = 11;

/// They stay apart for readers who confuse red and green. Further curves are dashed.
const COLOURS: [&str; 7] = [
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#888888",
];

/// 1, 2 or 5 times a power of ten, of which at most six reach `greatest`.
fn grid_step(greatest: f64) -> f64 {
    let power = 10_f64.powf((greatest / 6.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    steps
        .find(|step| greatest <= 6.0 * step)
        .unwrap_or(10.0 * power)
}

/// The rows are evenly spaced, which for sizes that double is a logarithmic axis.
pub fn curves(figure: &Figure) -> String {
    let greatest = figure.values().fold(1e-6, f64::max);
    let step = grid_step(greatest);
    let lines = (greatest / step).ceil();
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    let values = (0..=lines as usize).map(|line| line as f64 * step);
    let up = Axis {
        range: (0.0, lines * step),
        ticks: values.map(|it| (it, format!("{it:.decimals$}"))).collect(),
    };
    let rows = || (0..).map(f64::from).zip(figure.rows.iter().cloned());
    let stride = figure.rows.len().div_ceil(MOST_LABELS).max(1);
    let across = Axis {
        range: (0.0, (figure.rows.len().max(2) - 1) as f64),
        ticks: rows().step_by(stride).collect(),
    };
    let curves = figure.columns.iter().enumerate().map(|(nth, name)| {
        let colour = COLOURS[nth % COLOURS.len()];
        let dashes = if nth < COLOURS.len() { "none" } else { "5 3" };
        let points = rows()
            .zip(figure.column(nth))
            .filter_map(|((x, label), y)| {
                Some((
                    x,
                    y?,
                    Some(format!("{name}, {label}: {:.2} {}", y?, figure.unit)),
                ))
            });
        Curve {
            name: name.clone(),
            pen: format!(r#"stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#),
            points: points.collect(),
        }
    });
    let curves = Vec::from_iter(curves);
    plot::svg(&figure.caption(), &figure.corner, &across, &up, &curves)
}
