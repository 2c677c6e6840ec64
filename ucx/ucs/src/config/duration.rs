//! Lengths of time.

use std::time::Duration;

use super::OrAuto;
use super::value::{Problem, Value};

/// The seconds in each unit. A longer suffix comes before one that it ends with.
const UNITS: [(&str, f64); 5] = [
    ("ns", 1e-9),
    ("us", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("m", 60.0),
];

impl Value for OrAuto<Duration> {
    const SYNTAX: &'static str = "a time (500ms, 10s, 2m), inf or auto";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.to_ascii_lowercase();
        match text.as_str() {
            "auto" => return Ok(Self(None)),
            "inf" => return Ok(Self(Some(Duration::MAX))),
            _ => {}
        }
        let with_unit = UNITS
            .iter()
            .find_map(|&(unit, scale)| Some((text.strip_suffix(unit)?, scale)));
        let (number, scale) = with_unit.unwrap_or((&text, 1.0));
        let time = number
            .trim()
            .parse::<f64>()
            .ok()
            .and_then(|number| Duration::try_from_secs_f64(number * scale).ok());
        time.map(|time| Self(Some(time)))
            .ok_or_else(|| Problem::new("this is not a time, such as 500ms or 10s"))
    }

    fn show(&self) -> String {
        match self.0 {
            None => "auto".to_owned(),
            Some(Duration::MAX) => "inf".to_owned(),
            Some(time) => format!("{}s", time.as_secs_f64()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_upstreams_units() {
        let shown = |text| OrAuto::<Duration>::parse(text).ok().map(|time| time.show());
        for (text, time) in [
            ("10000000.00us", "10s"),
            ("500 MS", "0.5s"),
            ("2m", "120s"),
            ("3", "3s"),
            ("Inf", "inf"),
        ] {
            assert_eq!(shown(text).as_deref(), Some(time));
        }
        assert_eq!(
            ["-1s", "s", "1h", "nan"].map(shown),
            [None, None, None, None]
        );
    }
}
