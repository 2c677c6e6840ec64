//! Curves, as SVG.

use super::html::escape;
use crate::results::Figure;

const WIDTH: f64 = 540.0;
const HEIGHT: f64 = 280.0;
const LEFT: f64 = 44.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 40.0;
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
    let (lines, decimals) = (
        (greatest / step).ceil(),
        (-step.log10().floor()).max(0.0) as usize,
    );
    let x = |row: usize| LEFT + (RIGHT - LEFT) * row as f64 / (figure.rows.len().max(2) - 1) as f64;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / (lines * step);
    let text = |x: f64, y: f64, anchor, text: &str| {
        format!(
            "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>\n",
            escape(text)
        )
    };

    let title = escape(&figure.title);
    let mut svg = format!(
        "<svg role=img aria-label=\"{title}\" width={WIDTH} height={HEIGHT} viewBox=\"0 0 {WIDTH} {HEIGHT}\">\n"
    );
    for value in (0..=lines as usize).map(|line| line as f64 * step) {
        svg += &format!(
            "<line x1=\"{LEFT}\" x2=\"{RIGHT}\" y1=\"{0:.1}\" y2=\"{0:.1}\"/>",
            y(value)
        );
        svg += &text(
            LEFT - 6.0,
            y(value) + 4.0,
            "end",
            &format!("{value:.decimals$}"),
        );
    }
    for (row, label) in figure
        .rows
        .iter()
        .enumerate()
        .step_by(figure.rows.len().div_ceil(MOST_LABELS).max(1))
    {
        svg += &text(x(row), BOTTOM + 16.0, "middle", label);
    }
    svg += &text((LEFT + RIGHT) / 2.0, HEIGHT - 6.0, "middle", &figure.corner);

    let mut legend = String::new();
    for (nth, name) in figure.columns.iter().enumerate() {
        let (colour, name) = (COLOURS[nth % COLOURS.len()], escape(name));
        let (dashes, sample) = if nth < COLOURS.len() {
            ("none", "━━")
        } else {
            ("5 3", "╍╍")
        };
        let mut points = String::new();
        for (row, (label, value)) in figure.rows.iter().zip(figure.column(nth)).enumerate() {
            let Some(value) = value else { continue };
            let (x, y, label) = (x(row), y(value), escape(label));
            points += &format!("{x:.1},{y:.1} ");
            svg += &format!(
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3\" fill=\"{colour}\"><title>{name}, {label}: {value:.2} GB/s</title></circle>\n"
            );
        }
        svg += &format!(
            "<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\" stroke-dasharray=\"{dashes}\" pointer-events=\"none\"/>\n"
        );
        legend += &format!("<span><span style=\"color:{colour}\">{sample}</span> {name}</span>");
    }
    format!("{svg}</svg>\n<div class=legend>{legend}</div>\n")
}
