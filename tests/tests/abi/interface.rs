//! What a set of headers declares, according to `bindgen` and the C compiler.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use elf::ElfBytes;
use elf::endian::AnyEndian;
use elf::symbol::Symbol;
use tempfile::TempDir;
use ucx_tests::{Finished, Library, Run, c_compiler, can_run};

use crate::bindings;

/// The headers of the three public interfaces, which include most others.
pub const PRELUDE: &str = "\
#include <ucp/api/ucp.h>
#include <ucm/api/ucm.h>
#include <uct/api/uct.h>
";

/// What the name of a probe's pointer to a function or a variable starts with.
pub const PROBE: &str = "probe_";

/// What a fact is about. Its subject is a name, or a path such as `ucp_request_param_t.cb.send`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aspect {
    /// The signature of a function that a library provides.
    Function,
    /// The type of any function or variable, by way of a probe: `bindgen` leaves inline functions
    /// out.
    Probe,
    /// What a typedef stands for.
    Typedef,
    /// The size and the alignment of a structure or a union; the integer type of an enumeration.
    Size,
    /// The offset and the type of a field.
    Field,
    /// The value of an enumerator, and the enumeration that it is in.
    Enumerator,
    /// That a macro exists, and how many arguments it takes.
    Macro,
}

pub type Facts = BTreeMap<(Aspect, String), String>;

pub struct Interface {
    pub facts: Facts,
}

impl Interface {
    /// The interface of the installed headers of ucx-rs. Without `bindgen` the test is skipped.
    pub fn ours() -> Option<&'static Self> {
        static OURS: OnceLock<Interface> = OnceLock::new();
        can_run("bindgen")
            .then(|| OURS.get_or_init(|| Self::of(&Library::ours().include(), PRELUDE)))
    }

    /// What `source` declares under UCX's names, with the headers in `include`.
    pub fn of(include: &Path, source: &str) -> Self {
        let unit = Unit::new(include);
        let header = unit.path("probe.h");
        // Its address, and what it decays to, which shows whether an array's elements are constant.
        let declaration = |name: &str| {
            format!("extern void (*{PROBE}{name})(__typeof__(&{name}), __typeof__((0, {name})));\n")
        };
        fs::write(&header, unit.probe(source, declaration)).unwrap();

        let mut facts = bindings::facts(&header, include);
        let macros = unit.compile(c_compiler().args(["-E", "-dM"]), source);
        facts.extend(macros.stdout.lines().filter_map(macro_fact));
        facts.retain(|(_, subject), _| is_ucx(subject));
        Self { facts }
    }

    /// The subjects of the facts of one kind.
    pub fn subjects(&self, wanted: Aspect) -> impl Iterator<Item = &str> {
        let keys = self
            .facts
            .keys()
            .filter(move |(aspect, _)| *aspect == wanted);
        keys.map(|(_, subject)| subject.as_str())
    }
}

/// A source that includes all our headers.
pub fn every_header() -> String {
    PRELUDE.to_owned() + &crate::utilities::prelude()
}

/// The functions and variables that a client of our headers may import.
pub fn imports() -> &'static BTreeSet<String> {
    static IMPORTS: OnceLock<BTreeSet<String>> = OnceLock::new();
    IMPORTS.get_or_init(|| {
        let unit = Unit::new(&Library::ours().include());
        let object = unit.path("probe.so");
        unit.compile(
            c_compiler().args(["-fPIC", "-shared", "-o"]).arg(&object),
            &unit.probe(&every_header(), |name| {
                format!("const void *{PROBE}{name} = &{name};\n")
            }),
        );
        dynamic_symbols(&object, false)
    })
}

/// A temporary source file, and the headers that it is compiled with.
pub struct Unit {
    directory: TempDir,
    include: PathBuf,
}

impl Unit {
    pub fn new(include: &Path) -> Self {
        Self {
            directory: TempDir::new().unwrap(),
            include: include.to_owned(),
        }
    }

    /// A place for the compiler's output.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// `source`, followed by a line for each of its functions and variables.
    fn probe(&self, source: &str, line: impl Fn(&str) -> String) -> String {
        let code = self.compile(c_compiler().args(["-E", "-P"]), source).stdout;
        source.to_owned() + &symbols(&code).into_iter().map(line).collect::<String>()
    }

    /// Runs `compiler` on `source`, and asserts that it succeeds.
    #[track_caller]
    pub fn compile(&self, compiler: &mut Command, source: &str) -> Finished {
        let file = self.path("unit.c");
        fs::write(&file, source).unwrap();
        compiler
            .arg("-I")
            .arg(&self.include)
            .arg(file)
            .run_within(120)
            .success()
    }
}

/// Whether a name has the prefix of one of the four libraries.
pub fn is_ucx(name: &str) -> bool {
    let name = name.to_lowercase();
    ["ucp_", "uct_", "ucs_", "ucm_"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// The UCX symbols that a shared object defines, or else those that it imports.
pub fn dynamic_symbols(object: &Path, defined: bool) -> BTreeSet<String> {
    let mut symbols = symbol_table(object);
    symbols.retain(|name, symbol| is_ucx(name) && symbol.is_undefined() != defined);
    symbols.into_keys().collect()
}

/// Every dynamic symbol of a shared object or a program.
pub fn symbol_table(object: &Path) -> BTreeMap<String, Symbol> {
    let bytes = fs::read(object).unwrap_or_else(|error| panic!("cannot read {object:?}: {error}"));
    let file = ElfBytes::<AnyEndian>::minimal_parse(&bytes).unwrap();
    let (symbols, names) = file.dynamic_symbol_table().unwrap().unwrap();
    let name = |symbol: &Symbol| names.get(symbol.st_name as usize).unwrap().to_owned();
    symbols.iter().map(|it| (name(&it), it)).collect()
}

/// The functions and the `extern` variables in preprocessed C.
fn symbols(code: &str) -> BTreeSet<&str> {
    fn last_word(text: &str) -> &str {
        let mut words = text
            .trim_end()
            .rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.next().unwrap_or_default()
    }
    // `type (*name)(…)` is the only other place where a name comes before a parenthesis.
    let functions = code
        .match_indices('(')
        .filter(|&(at, _)| !code[at + 1..].starts_with('*'))
        .map(|(at, _)| last_word(&code[..at]));
    let variables = code
        .split([';', '}'])
        .filter(|statement| statement.trim_start().starts_with("extern "))
        .filter_map(|statement| statement.split('[').next().map(last_word));
    functions
        .chain(variables)
        // One typedef is of a function, and not of a pointer to one.
        .filter(|name| is_ucx(name) && !name.ends_with("_t"))
        .collect()
}

fn macro_fact(line: &str) -> Option<((Aspect, String), String)> {
    let head = line.strip_prefix("#define ")?.split(' ').next()?;
    let (name, shape) = match head.split_once('(') {
        None => (head, "a constant".to_owned()),
        Some((name, ")")) => (name, "0 arguments".to_owned()),
        Some((name, list)) => (name, format!("{} arguments", list.split(',').count())),
    };
    let is_include_guard = name.ends_with("_H") || name.ends_with("_H_");
    (!is_include_guard).then(|| ((Aspect::Macro, name.to_owned()), shape))
}

/// The comparisons are only as good as this: every kind of drift must change the facts.
#[test]
fn every_change_to_a_declaration_is_noticed() {
    if !can_run("bindgen") {
        return;
    }
    let source = "
        #define UCP_M(a) a
        typedef enum ucp_e { UCP_A = -1 } ucp_e_t;
        typedef struct ucp_s { char c; union { short m[2]; } u; } ucp_s_t;
        typedef int (*ucp_cb_t)(long);
        extern const char *ucp_names[];
        static inline short ucp_inline(void) { return 0; }
        void ucp_f(ucp_e_t e, const ucp_s_t *s, double d);";
    let facts = |source: &str| Interface::of(Path::new("."), source).facts;
    let original = facts(source);
    for (from, to) in [
        ("UCP_M(a)", "UCP_M(a, b)"),
        ("= -1", "= -2"),
        ("enum ucp_e", "enum __attribute__((packed)) ucp_e"),
        ("struct ucp_s", "struct"),
        ("char c;", "char b;"),
        ("struct ucp_s", "struct __attribute__((packed)) ucp_s"),
        ("short m[2]", "unsigned short m[2]"),
        ("m[2]", "m[3]"),
        ("(long)", "(long, ...)"),
        ("const char *ucp_names", "const char *const ucp_names"),
        ("inline short", "inline int"),
        ("void ucp_f", "int ucp_f"),
        ("ucp_e_t e", "int e"),
        ("const ucp_s_t *s", "ucp_s_t *s"),
    ] {
        assert_ne!(facts(&source.replace(from, to)), original, "{from} -> {to}");
    }
    assert_eq!(
        facts(&source.replace("double d", "const double other")),
        original
    );
}
