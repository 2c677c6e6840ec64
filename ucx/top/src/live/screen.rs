//! What the live view shows, and what its keys do.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::termion::event::Key;
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Row, Table, TableState, Wrap};

use crate::listing::{self, Listing};
use crate::mpi::Job;
use crate::{Process, why};

/// The key `l` goes through these.
const LOG_LEVELS: [&str; 4] = ["warn", "info", "debug", "trace"];
const PAGE: isize = 20;

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Quit,
    SetLogLevel(u32, &'static str),
}

#[derive(Default)]
pub(crate) struct Screen {
    processes: Vec<Process>,
    earlier: Vec<Process>,
    findings: Vec<String>,
    selected: usize,
    /// The worker and the peer, while those of the selected process are shown.
    detail: Option<(usize, usize)>,
    pub(crate) notice: String,
}

fn draw_listing(
    frame: &mut Frame<'_>,
    area: Rect,
    title: &str,
    listing: &Listing,
    selected: Option<usize>,
) {
    let width = |at: usize| {
        let cells = listing
            .rows
            .iter()
            .map(|row| &*row[at])
            .chain([listing.heading[at]]);
        Constraint::Length(
            cells
                .map(|it| Line::raw(it).width())
                .max()
                .unwrap_or(0)
                .min(80) as u16,
        )
    };
    let aligned = |(at, text): (usize, &str)| match listing.text_columns.contains(&at) {
        true => Line::raw(text.to_owned()),
        false => Line::raw(text.to_owned()).right_aligned(),
    };
    let rows = listing
        .rows
        .iter()
        .map(|row| Row::new(row.iter().map(|it| &**it).enumerate().map(aligned)));
    let table = Table::new(rows, (0..listing.heading.len()).map(width))
        .header(Row::new(listing.heading.iter().copied().enumerate().map(aligned)).bold())
        .block(Block::bordered().title(format!(" {title} ")))
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));
}

impl Screen {
    pub(crate) fn update(&mut self, processes: Vec<Process>) {
        let pid = self.processes.get(self.selected).map(|it| it.pid);
        let position = processes.iter().position(|it| Some(it.pid) == pid);
        (self.selected, self.detail) = (
            position.unwrap_or(0),
            self.detail.filter(|_| position.is_some()),
        );
        self.findings = why::sentences(&processes);
        self.earlier = std::mem::replace(&mut self.processes, processes);
    }

    pub(crate) fn on_key(&mut self, key: Key) -> Option<Action> {
        if matches!(key, Key::Char('q') | Key::Ctrl('c')) {
            return Some(Action::Quit);
        }
        self.notice.clear();
        let process = self.processes.get(self.selected)?;
        let workers = &process.report.workers;
        let step = match key {
            Key::Up | Key::Char('k') => -1,
            Key::Down | Key::Char('j') => 1,
            Key::PageUp => -PAGE,
            Key::PageDown => PAGE,
            _ => 0,
        };
        let moved =
            |at: usize, count: usize| at.saturating_add_signed(step).min(count.saturating_sub(1));
        match (key, self.detail) {
            (Key::Char('l'), _) => {
                let now = LOG_LEVELS
                    .iter()
                    .position(|&it| it == process.report.log_level);
                let next = LOG_LEVELS[now.map_or(0, |at| at + 1) % LOG_LEVELS.len()];
                return Some(Action::SetLogLevel(process.pid, next));
            }
            (Key::Char('\n') | Key::Right, None) => self.detail = Some((0, 0)),
            (Key::Esc | Key::Left | Key::Backspace, _) => self.detail = None,
            (Key::Char('\t'), Some((worker, _))) => {
                self.detail = Some(((worker + 1) % workers.len().max(1), 0))
            }
            (_, Some((worker, peer))) => {
                self.detail = Some((worker, moved(peer, workers.get(worker)?.peers.len())))
            }
            (_, None) => self.selected = moved(self.selected, self.processes.len()),
        }
        None
    }

    pub(crate) fn draw(&self, frame: &mut Frame<'_>) {
        let [main, footer] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
        let keys = match self.draw_worker(frame, main) {
            Some(()) => "↑↓ peer   tab next worker   ← back",
            None => {
                self.draw_processes(frame, main);
                "↑↓ process   enter its workers"
            }
        };
        let level = self
            .processes
            .get(self.selected)
            .map_or("", |it| &it.report.log_level);
        frame.render_widget(
            Line::raw(format!(
                " {keys}   l log level ({level})   q quit   {}",
                self.notice
            )),
            footer,
        );
    }

    fn draw_processes(&self, frame: &mut Frame<'_>, area: Rect) {
        let width = usize::from(area.width).saturating_sub(12).max(1);
        let lines: usize = self
            .findings
            .iter()
            .map(|it| it.len().div_ceil(width))
            .sum();
        let height = (lines + 2).min(usize::from(area.height) / 2) as u16;
        let [top, bottom] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(height)]).areas(area);
        let listing = listing::processes(&self.processes, Some(&self.earlier));
        draw_listing(frame, top, "Processes", &listing, Some(self.selected));
        let findings = Paragraph::new(Vec::from_iter(
            self.findings.iter().map(|it| Line::raw(&**it)),
        ));
        frame.render_widget(
            findings
                .wrap(Wrap { trim: true })
                .block(Block::bordered().title(" Why ")),
            bottom,
        );
    }

    /// `None` if no worker is chosen, or it is gone.
    fn draw_worker(&self, frame: &mut Frame<'_>, area: Rect) -> Option<()> {
        let (worker, peer) = self.detail?;
        let workers = &self.processes.get(self.selected)?.report.workers;
        let (number, worker, job) = (worker + 1, workers.get(worker)?, Job::new(&self.processes));
        let sizes = listing::sizes(&job, worker, worker.peers.get(peer).into_iter());
        let heights = [
            Constraint::Fill(1),
            Constraint::Length(sizes.rows.len().min(8) as u16 + 3),
            Constraint::Fill(1),
        ];
        let [top, middle, bottom] = Layout::vertical(heights).areas(area);
        let title = format!(
            "{} ({number} of {})",
            listing::title(&job, self.selected, worker),
            workers.len()
        );
        draw_listing(
            frame,
            top,
            &title,
            &listing::peers(&job, worker),
            Some(peer),
        );
        draw_listing(
            frame,
            middle,
            "Operations, by the size that they do not exceed",
            &sizes,
            None,
        );
        draw_listing(
            frame,
            bottom,
            "Oldest first",
            &listing::waiting(&job, self.selected, worker),
            None,
        );
        Some(())
    }
}
