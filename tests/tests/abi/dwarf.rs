//! Reading C declarations back from debugging information.

use std::collections::BTreeMap;

use elf::ElfBytes;
use elf::endian::{AnyEndian, EndianParse};
use gimli::{AttributeValue, DwTag, EndianSlice, RunTimeEndian, UnitOffset};

use crate::interface::{Aspect, Facts, PROBE, is_ucx};

/// What matters of a debugging information entry.
struct Entry {
    tag: DwTag,
    name: Option<String>,
    /// The type that it has, points to, returns or stands for; none is `void`.
    target: Option<UnitOffset>,
    size: Option<i128>,
    /// A field's offset, an enumerator's value or an array's bound.
    number: Option<i128>,
    children: Vec<UnitOffset>,
}

/// The facts in a linked object that has one compilation unit.
pub fn facts(object: &[u8]) -> Facts {
    let program = Program::new(entries(object).expect("the compiler wrote valid DWARF"));
    let mut facts = Facts::new();
    for (&at, entry) in &program.entries {
        let name = entry.name.as_deref().unwrap_or_default();
        match entry.tag {
            gimli::DW_TAG_variable => {
                if let Some(symbol) = name.strip_prefix(PROBE) {
                    let pointer = &program.entries[&entry.target.unwrap()];
                    facts.insert(
                        (Aspect::Symbol, symbol.into()),
                        program.spell(pointer.target),
                    );
                }
            }
            gimli::DW_TAG_typedef => {
                let meaning = match entry.target.map(|at| &program.entries[&at]) {
                    Some(target) if keyword(target).is_some() => tagged(target),
                    _ => program.spell(entry.target),
                };
                facts.insert((Aspect::Typedef, name.into()), meaning);
            }
            _ if keyword(entry).is_some() => {
                let name = program.typedefs.get(&at).map_or(name, String::as_str);
                program.describe(entry, name, &mut facts);
            }
            _ => {}
        }
    }
    facts
}

struct Program {
    entries: BTreeMap<UnitOffset, Entry>,
    /// The UCX typedef, if any, that names each entry.
    typedefs: BTreeMap<UnitOffset, String>,
}

impl Program {
    fn new(entries: BTreeMap<UnitOffset, Entry>) -> Self {
        let typedefs = entries
            .values()
            .filter(|entry| entry.tag == gimli::DW_TAG_typedef)
            .filter_map(|entry| Some((entry.target?, entry.name.clone()?)))
            .filter(|(_, name)| is_ucx(name))
            .collect();
        Self { entries, typedefs }
    }

    fn children<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        entry.children.iter().map(|at| &self.entries[at])
    }

    /// Adds the facts of a structure, a union or an enumeration that is known as `name`.
    fn describe(&self, entry: &Entry, name: &str, facts: &mut Facts) {
        if let Some(size) = entry.size {
            facts.insert((Aspect::Size, name.into()), size.to_string());
        }
        for child in self.children(entry) {
            let own_name = child.name.clone().unwrap_or_default();
            let number = child.number.unwrap_or(0);
            match child.tag {
                gimli::DW_TAG_enumerator => {
                    facts.insert(
                        (Aspect::Enumerator, own_name),
                        format!("{number} in {name}"),
                    );
                }
                gimli::DW_TAG_member => {
                    let path = format!("{name}.{own_name}");
                    let ty = &self.entries[&child.target.unwrap()];
                    if keyword(ty).is_some() && ty.name.is_none() {
                        self.describe(ty, &path, facts);
                    }
                    let spelling = self.spell(child.target);
                    facts.insert((Aspect::Field, path), format!("{spelling} at {number}"));
                }
                _ => {}
            }
        }
    }

    /// A type in words that do not depend on the aliases through which it was reached.
    fn spell(&self, ty: Option<UnitOffset>) -> String {
        let Some(at) = ty else {
            return "void".into();
        };
        let entry = &self.entries[&at];
        let target = || self.spell(entry.target);
        match entry.tag {
            gimli::DW_TAG_base_type => entry.name.clone().unwrap(),
            gimli::DW_TAG_typedef => target(),
            gimli::DW_TAG_pointer_type => format!("*{}", target()),
            gimli::DW_TAG_const_type => format!("const {}", target()),
            gimli::DW_TAG_volatile_type => format!("volatile {}", target()),
            gimli::DW_TAG_restrict_type => format!("restrict {}", target()),
            gimli::DW_TAG_array_type => {
                let bounds: Vec<_> = self
                    .children(entry)
                    .filter_map(|range| range.number)
                    .collect();
                format!("{bounds:?}{}", target())
            }
            gimli::DW_TAG_subroutine_type => {
                let parameters = self.children(entry).map(|parameter| match parameter.tag {
                    // Whether a parameter itself is constant is no part of the function's type.
                    gimli::DW_TAG_formal_parameter => self
                        .spell(parameter.target)
                        .trim_start_matches("const ")
                        .into(),
                    _ => "...".to_owned(),
                });
                format!(
                    "fn({}) -> {}",
                    parameters.collect::<Vec<_>>().join(", "),
                    target()
                )
            }
            _ => self
                .typedefs
                .get(&at)
                .cloned()
                .unwrap_or_else(|| tagged(entry)),
        }
    }
}

fn keyword(entry: &Entry) -> Option<&'static str> {
    match entry.tag {
        gimli::DW_TAG_structure_type => Some("struct"),
        gimli::DW_TAG_union_type => Some("union"),
        gimli::DW_TAG_enumeration_type => Some("enum"),
        _ => None,
    }
}

fn tagged(entry: &Entry) -> String {
    let keyword = keyword(entry).unwrap_or_else(|| panic!("unexpected {}", entry.tag));
    format!("{keyword} {}", entry.name.as_deref().unwrap_or("{…}"))
}

fn entries(object: &[u8]) -> gimli::Result<BTreeMap<UnitOffset, Entry>> {
    let file = ElfBytes::<AnyEndian>::minimal_parse(object).unwrap();
    let endian = if file.ehdr.endianness.is_little() {
        RunTimeEndian::Little
    } else {
        RunTimeEndian::Big
    };
    let dwarf = gimli::Dwarf::load(|section| {
        let header = file.section_header_by_name(section.name()).unwrap();
        let data = header.map_or(&[][..], |header| file.section_data(&header).unwrap().0);
        gimli::Result::Ok(EndianSlice::new(data, endian))
    })?;
    let unit = dwarf.unit(
        dwarf
            .units()
            .next()?
            .expect("the probe has debugging information"),
    )?;

    let mut entries = BTreeMap::<_, Entry>::new();
    let mut ancestors = Vec::new();
    let mut cursor = unit.entries();
    while let Some((descent, found)) = cursor.next_dfs()? {
        let mut entry = Entry {
            tag: found.tag(),
            name: None,
            target: None,
            size: None,
            number: None,
            children: Vec::new(),
        };
        let mut attributes = found.attrs();
        while let Some(attribute) = attributes.next()? {
            let unsigned = attribute.udata_value().map(i128::from);
            let number = unsigned.or(attribute.sdata_value().map(i128::from));
            match (attribute.name(), attribute.value()) {
                (gimli::DW_AT_name, name) => {
                    entry.name = Some(dwarf.attr_string(&unit, name)?.to_string_lossy().into());
                }
                (gimli::DW_AT_type, AttributeValue::UnitRef(at)) => entry.target = Some(at),
                (gimli::DW_AT_byte_size, _) => entry.size = number,
                (gimli::DW_AT_upper_bound, _) => entry.number = number.map(|last| last + 1),
                (
                    gimli::DW_AT_const_value
                    | gimli::DW_AT_count
                    | gimli::DW_AT_data_member_location,
                    _,
                ) => entry.number = number,
                _ => {}
            }
        }
        for _ in descent..1 {
            ancestors.pop();
        }
        if let Some(parent) = ancestors.last().and_then(|at| entries.get_mut(at)) {
            parent.children.push(found.offset());
        }
        ancestors.push(found.offset());
        entries.insert(found.offset(), entry);
    }
    Ok(entries)
}
