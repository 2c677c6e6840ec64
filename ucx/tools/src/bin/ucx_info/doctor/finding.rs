//! One line of the doctor's report, as text and as JSON.

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::{Value, json};
use ucx_ucs::config::Config;
use ucx_uct::module::{Known, Off};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Works,
    /// It works, but a job may meet its limit.
    Limited,
    /// The settings leave it out, or the machine has nothing of the kind.
    Unused,
    Fails,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Works => "works",
            Self::Limited => "limited",
            Self::Unused => "unused",
            Self::Fails => "fails",
        }
    }
}

pub struct Finding {
    /// What was looked at: a transport as `UCX_TLS` names it, with `/DEVICE` if it has several.
    subject: String,
    pub verdict: Verdict,
    /// What was seen, or why it does not work.
    detail: String,
    remedy: Option<String>,
    /// Whether it is a way to other processes, of which a job needs one.
    pub reaches_peers: bool,
}

impl Finding {
    pub fn new(subject: impl Display, verdict: Verdict, detail: impl Display) -> Self {
        Self {
            subject: subject.to_string(),
            verdict,
            detail: detail.to_string(),
            remedy: None,
            reaches_peers: false,
        }
    }

    pub fn remedy(self, remedy: impl Display) -> Self {
        let remedy = Some(remedy.to_string());
        Self { remedy, ..self }
    }

    pub fn reaching_peers(self) -> Self {
        Self {
            reaches_peers: true,
            ..self
        }
    }

    /// Turns a finding that works into an unused one, if a setting leaves `transport` out.
    pub fn if_allowed(self, config: &Config, transport: &str) -> Self {
        let (shm, own, modules) = (&config.shm_devices, &config.self_devices, &config.modules);
        match transport {
            _ if !config.tls.allows(transport) => {
                self.left_out_by(format!("UCX_TLS={}", config.tls), transport)
            }
            "posix" | "cma" if !shm.allows("memory") => {
                self.left_out_by(format!("UCX_SHM_DEVICES={shm}"), "memory")
            }
            "self" if !own.allows("memory") => {
                self.left_out_by(format!("UCX_SELF_DEVICES={own}"), "memory")
            }
            "cma" if !modules.allows("cma") => {
                self.left_out_by(format!("UCX_MODULES={modules}"), "cma")
            }
            _ => self,
        }
    }

    /// The finding about a module that is off, by the user's choice or by a fault.
    pub fn of_module(subject: &str, known: &Known, config: &Config, off: &Off) -> Self {
        let verdict = match config.modules.allows(known.name) {
            true => Verdict::Fails,
            false => Verdict::Unused,
        };
        Self::new(subject, verdict, off.cause()).remedy(off.remedy())
    }

    /// Turns a finding that works into an unused one, because of `setting`, to which `name` could be added.
    pub fn left_out_by(self, setting: impl Display, name: &str) -> Self {
        if self.verdict != Verdict::Works {
            return self;
        }
        let detail = format!("it would work, but {setting} leaves it out");
        Self::new(self.subject, Verdict::Unused, detail).remedy(format!("let that allow {name}"))
    }
}

pub fn print(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    let subjects = findings.iter().map(|finding| finding.subject.len());
    let width = subjects.max().unwrap_or(0);
    for finding in findings {
        let (subject, verdict) = (&finding.subject, finding.verdict.word());
        writeln!(out, "{subject:width$}  {verdict:7}  {}", finding.detail)?;
        if let Some(remedy) = &finding.remedy {
            writeln!(out, "{:width$}  {:7}  to change: {remedy}", "", "")?;
        }
    }
    Ok(())
}

pub fn to_json(findings: &[Finding], is_usable: bool) -> Value {
    let to_object = |finding: &Finding| {
        json!({
            "subject": finding.subject,
            "verdict": finding.verdict.word(),
            "detail": finding.detail,
            "remedy": finding.remedy,
        })
    };
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "usable": is_usable,
        "findings": Vec::from_iter(findings.iter().map(to_object)),
    })
}
