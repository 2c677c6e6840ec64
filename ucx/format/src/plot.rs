//! Curves, as an SVG picture that needs no style sheet.

use crate::escape;

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 360.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 62.0;
const BOTTOM: f64 = HEIGHT - 32.0;
const LINE_HEIGHT: f64 = 16.0;

/// A mid tone, which shows on light and dark pages.
const INK: &str = "#7d8590";

/// A linear axis. For a logarithmic one, plot the logarithms.
pub struct Axis {
    /// The values at its two ends.
    pub range: (f64, f64),
    /// The values that get a grid line, with their labels.
    pub ticks: Vec<(f64, String)>,
}

/// One line through some points.
pub struct Curve {
    /// What the legend calls it.
    pub name: String,
    /// The SVG attributes of its stroke.
    pub pen: String,
    /// Each point, with the tooltip of its dot if it is to have one.
    pub points: Vec<(f64, f64, Option<String>)>,
}

impl Axis {
    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        from + (value - self.range.0) / (self.range.1 - self.range.0) * (to - from)
    }
}

/// Draws the curves, the first on top. `footer` goes under the horizontal axis. The result is an
/// element for a page; see [`as_file`].
pub fn svg(title: &str, footer: &str, across: &Axis, up: &Axis, curves: &[Curve]) -> String {
    let text = |x: f64, y: f64, anchor: &str, text: &str| {
        format!(
            r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#,
            escape(text)
        )
    };
    let path = |steps: String, pen: &str| format!(r#"<path d="{steps}" fill="none" {pen}/>"#);

    // Each further line of the legend moves the rest down.
    let (mut parts, mut left, mut down) = (Vec::new(), LEFT, 0.0);
    for curve in curves {
        let width = 44.0 + 6.5 * curve.name.chars().count() as f64;
        if left > LEFT && left + width > WIDTH {
            (left, down) = (LEFT, down + LINE_HEIGHT);
        }
        parts.push(path(format!("M{left} {}h26", 42.0 + down), &curve.pen));
        parts.push(text(left + 32.0, 46.0 + down, "start", &curve.name));
        left += width.max(125.0);
    }
    let (top, bottom, mut height) = (TOP + down, BOTTOM + down, HEIGHT + down);
    let x = |value| across.place(value, LEFT, RIGHT);
    let y = |value| up.place(value, bottom, top);

    let grid = format!(r#"stroke="{INK}" stroke-opacity="0.25""#);
    for (value, label) in &across.ticks {
        parts.push(path(format!("M{:.1} {top}V{bottom}", x(*value)), &grid));
        parts.push(text(x(*value), bottom + 18.0, "middle", label));
    }
    for (value, label) in &up.ticks {
        parts.push(path(format!("M{LEFT} {:.1}H{RIGHT}", y(*value)), &grid));
        parts.push(text(LEFT - 6.0, y(*value) + 4.0, "end", label));
    }
    if !footer.is_empty() {
        parts.push(text((LEFT + RIGHT) / 2.0, height + 4.0, "middle", footer));
        height += LINE_HEIGHT;
    }
    for Curve { pen, points, .. } in curves.iter().rev().filter(|it| !it.points.is_empty()) {
        let steps = points
            .iter()
            .map(|it| format!("{:.1},{:.1}", x(it.0), y(it.1)));
        parts.push(path(format!("M{}", Vec::from_iter(steps).join(" ")), pen));
        parts.extend(points.iter().filter_map(|(across, up, tooltip)| {
            let (x, y, tooltip) = (x(*across), y(*up), escape(tooltip.as_ref()?));
            Some(format!(
                r#"<circle cx="{x:.1}" cy="{y:.1}" r="2" {pen}><title>{tooltip}</title></circle>"#
            ))
        }));
    }
    let (title, body) = (escape(title), parts.join("\n"));
    format!(
        r#"<svg role="img" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{INK}">
<title>{title}</title>
<text x="{LEFT}" y="20" font-size="15" font-weight="bold">{title}</text>
{body}
</svg>
"#
    )
}

/// The same picture as a file of its own, which has to name its XML namespace.
pub fn as_file(svg: &str) -> String {
    svg.replacen("<svg", r#"<svg xmlns="http://www.w3.org/2000/svg""#, 1)
}
