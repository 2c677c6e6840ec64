//! A report as a tree of named values: the files of `ucx_vfs`, and the lines of the statistics.

use serde::Serialize;
use serde_json::Value;

use crate::SIZES;

/// Shows `visit` the path of each node, parents first, and the text of each leaf.
pub fn walk(root: &impl Serialize, visit: &mut impl FnMut(&[String], Option<&str>)) {
    let root = serde_json::to_value(root).unwrap_or_default();
    descend(&root, &mut Vec::new(), visit);
}

fn descend(node: &Value, path: &mut Vec<String>, visit: &mut impl FnMut(&[String], Option<&str>)) {
    let children: Vec<(String, &Value)> = match node {
        Value::Null => return,
        Value::String(text) => return visit(path, Some(text)),
        Value::Bool(_) | Value::Number(_) => return visit(path, Some(&node.to_string())),
        Value::Object(fields) => fields.iter().map(|(name, it)| (name.clone(), it)).collect(),
        Value::Array(counts) if path.last().is_some_and(|name| name == "by_size") => {
            let names = SIZES.iter().map(|size| size.replace(' ', ""));
            names.zip(counts).collect()
        }
        Value::Array(items) => items.iter().enumerate().map(named).collect(),
    };
    if !path.is_empty() {
        visit(path, None);
    }
    for (name, child) in children {
        path.push(name);
        descend(child, path, visit);
        path.pop();
    }
}

fn named((index, item): (usize, &Value)) -> (String, &Value) {
    let name = item["id"].as_str().or(item["name"].as_str());
    (name.map_or_else(|| index.to_string(), str::to_owned), item)
}

/// The tree under a heading, one node to a line.
pub fn indented(heading: &str, root: &impl Serialize) -> String {
    let mut lines = vec![format!("{heading}:")];
    walk(root, &mut |path, text| {
        let (indent, name) = ("  ".repeat(path.len()), &path[path.len() - 1]);
        let text = text.map_or_else(String::new, |text| format!(" {text}"));
        lines.push(format!("{indent}{name}:{text}"));
    });
    let plain = |line: &String| line.replace(char::is_control, " ") + "\n";
    lines.iter().map(plain).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn items_go_by_their_id_name_or_position() {
        let root =
            json!({"a": [{"id": "7", "name": "x\ny"}, {"name": "z"}, 5, null], "by_size": [1]});
        let expected = "top:\n  a:\n    7:\n      id: 7\n      name: x y\n    z:\n      name: z\n    2: 5\n  \
                        by_size:\n    64B: 1\n";
        assert_eq!(super::indented("top", &root), expected);
    }
}
