//! The text that is not a result: help, devices and settings.

use anyhow::Result;
use ucx_format::table::Style;

use super::{Printer, Table, relevant};
use crate::data::{Fill, LINE};
use crate::grammar::MAX_LINE_TRANSFERS;
use crate::machine::Machine;
use crate::presets;
use crate::settings::Settings;
use crate::settings::catalog::{self, HIDE_ENV, TB_DUMP_LINES, Variable};

const USAGE: &str = "\
Usage: ucx_transferbench FILE|PRESET [BYTES]
       ucx_transferbench cmdline|dryrun [BYTES] LINE
       ucx_transferbench compare SAVED.json NEW.json
       ucx_transferbench help|presets|envvars|--help
For several ranks, start it with mpirun or srun, or set TB_NUM_RANKS on the first.
";

const GRAMMAR: &str = "\
Each line of a file is a test, whose transfers run at the same time:
   COUNT SUB_EXECUTORS (SOURCES->EXECUTOR->DESTINATIONS) ...
  -COUNT (SOURCES->EXECUTOR->DESTINATIONS SUB_EXECUTORS BYTES) ...
Each destination gets the sum of the sources. # starts a comment, and ## a line that is printed.

Memory is [Rrank]LETTER INDEX, without spaces, and up to eight may be joined:
  by NUMA node  C, B, D, K pinned; H unpinned
  by GPU        G device, F fine-grained, U uncached, M managed, P pinned on its NUMA node
  N             none

Executors, and their sub-executors:
  C0    the CPU of NUMA node 0: threads
  U0    UCP, from NUMA node 0, within or between ranks: pairs of workers
  I0.1  NIC 0, with NIC 1 at the other end: queue pairs
  N     the NICs nearest to the memory; N0.1, those nearest to GPU 0 and GPU 1
  G0    a kernel on GPU 0: blocks; with 0 it searches for the best count
  D0    its DMA engine; B0, a batch of copies; T0, its tensor mover

Examples:
  1 4 (C0->C0->C1)                      four threads copy from node 0 to node 1
  1 2 (C0C1->C0->N)                     two threads only read
  -2 (C0->C0->C1 4 1M) (N->C1->C1 1 0)  1 MiB, and a fill of the command line's size
  1 1 (R0C0->R0U0->R[1..3]C0)           rank 0 sends to three others
  1 4 (C*->C0->C*)                      every pair of nodes

A transfer that leaves a rank out is repeated on every rank.
";

impl Printer {
    fn plain_table(&self, table: &Table) -> Result<()> {
        self.write(|style| {
            table.render(if style == Style::Csv {
                style
            } else {
                Style::Plain
            })
        })
    }

    pub fn grammar(&self) -> Result<()> {
        self.write(|_| {
            format!("{USAGE}\n{GRAMMAR}A line may stand for {MAX_LINE_TRANSFERS} transfers.\n")
        })
    }

    pub fn presets(&self) -> Result<()> {
        let mut table = Table::with_text_in(&[0, 1]);
        presets::ALL
            .iter()
            .for_each(|preset| _ = table.row([preset.name, preset.summary]));
        self.plain_table(&table)?;
        self.line(&format!("Not implemented: {}", presets::ABSENT.join(" ")))
    }

    pub fn variables(&self) -> Result<()> {
        self.by_section(
            catalog::ALL
                .iter()
                .map(|&variable| (variable, variable.default.to_owned())),
        )?;
        let absent = Vec::from_iter(catalog::ABSENT_FOR_GPUS.iter().map(|(name, _)| *name));
        self.line(&format!("Not implemented: {}", absent.join(" ")))
    }

    fn by_section(&self, values: impl Iterator<Item = (&'static Variable, String)>) -> Result<()> {
        for section in
            Vec::from_iter(values).chunk_by(|one, other| one.0.section == other.0.section)
        {
            self.line(&format!("[{}]", section[0].0.section.title()))?;
            for (Variable { name, help, .. }, value) in section {
                let mut table = Table::default();
                table.row([name, value.as_str(), help]);
                self.write(|style| match style {
                    Style::Csv => table.render(style),
                    _ => format!("{name:<22} = {value:>12} : {help}\n"),
                })?;
            }
            self.line("")?;
        }
        Ok(())
    }

    /// The usage, and what each rank has.
    pub fn introduction(&self, machine: &Machine) -> Result<()> {
        self.write(|_| USAGE.to_owned())?;
        for (rank, host) in machine.0.iter().enumerate() {
            let mut table = Table::with_text_in(&[0, 1]);
            host.describe()
                .into_iter()
                .for_each(|row| _ = table.row(row));
            self.line("")?;
            self.line(&format!(
                "Rank {rank}: {}, {} MiB available",
                host.name,
                host.available_bytes >> 20
            ))?;
            self.plain_table(&table)?;
        }
        Ok(())
    }

    /// What comes before the first test.
    pub fn heading(&self, settings: &Settings, machine: &Machine, fill: &Fill) -> Result<()> {
        let lines: usize = settings.number(&TB_DUMP_LINES)?;
        if !settings.switch(&HIDE_ENV)? {
            self.line(concat!("ucx_transferbench ", env!("CARGO_PKG_VERSION")))?;
            self.by_section(relevant(settings, machine))?;
        }
        if lines > 0 {
            for line in fill.source(0).bytes().chunks(LINE).take(lines) {
                self.line(&Vec::from_iter(line.iter().map(|byte| format!("{byte:02X}"))).concat())?;
            }
        }
        Ok(())
    }
}
