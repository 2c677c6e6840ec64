//! Figures for people to read: tables as text, and plots as SVG.

pub mod plot;
pub mod table;

/// Text as HTML and SVG need it.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
