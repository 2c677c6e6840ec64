//! Where each topic goes: to the output as text, or into one JSON object.

use std::io::{self, Write};

use serde_json::{Map, Value};

pub struct Report<'a> {
    out: &'a mut dyn Write,
    object: Option<Map<String, Value>>,
}

impl<'a> Report<'a> {
    pub fn new(out: &'a mut dyn Write, as_json: bool) -> Self {
        let object = as_json.then(Map::new);
        Self { out, object }
    }

    /// Adds a topic, of which only the form that is wanted is made.
    pub fn add<E: Into<anyhow::Error>>(
        &mut self,
        key: &str,
        print: impl FnOnce(&mut dyn Write) -> Result<(), E>,
        json: impl FnOnce() -> Value,
    ) -> anyhow::Result<()> {
        match &mut self.object {
            Some(object) => _ = object.insert(key.to_owned(), json()),
            None => print(self.out).map_err(Into::into)?,
        }
        Ok(())
    }

    /// Adds a topic whose JSON is read from its text by `to_json`.
    pub fn add_text(
        &mut self,
        key: &str,
        print: fn(&mut dyn Write) -> io::Result<()>,
        to_json: fn(&str) -> Value,
    ) -> anyhow::Result<()> {
        let mut text = Vec::new();
        print(&mut text)?;
        self.add(
            key,
            |out| out.write_all(&text),
            || to_json(&String::from_utf8_lossy(&text)),
        )
    }

    pub fn finish(self) -> io::Result<()> {
        match self.object.filter(|object| !object.is_empty()) {
            Some(object) => writeln!(self.out, "{:#}", Value::Object(object)),
            None => Ok(()),
        }
    }
}

/// An object with a member for each pair of a label, such as `CPU model`, and its value.
pub fn labelled<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let key = |label: &str| label.trim().to_lowercase().replace(' ', "_");
    pairs
        .into_iter()
        .map(|(label, value)| (key(label), value))
        .collect()
}

/// The same from lines like `# CPU model: Rome`.
pub fn from_comments(text: &str) -> Value {
    labelled(
        text.lines()
            .filter_map(|line| line.strip_prefix('#')?.split_once(": ")),
    )
}

/// An object from lines like `#define NAME "text"` and `#define NAME 1`.
pub fn from_defines(text: &str) -> Value {
    let member = |line: &str| {
        let (name, value) = line.strip_prefix("#define ")?.split_once(' ')?;
        let value = value.trim();
        Some((
            name.to_owned(),
            value.parse().unwrap_or_else(|_| Value::from(value)),
        ))
    };
    text.lines().filter_map(member).collect()
}
