//! The live view: the terminal, the keys, and the thread that looks.

pub(crate) mod screen;

use std::io::{self, IsTerminal};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ratatui::Terminal;
use ratatui::backend::TermionBackend;
use ratatui::termion::event::Key;
use ratatui::termion::input::TermRead;
use ratatui::termion::raw::IntoRawMode;
use ratatui::termion::screen::IntoAlternateScreen;
use ucx_inspect::channel::LOG_LEVEL_PATH;

use self::screen::{Action, Screen};
use crate::Process;
use crate::probe::{Channel, Probe};

/// The terminal may have been resized.
const REDRAW: Duration = Duration::from_millis(250);

enum Event {
    Key(Key),
    Look(Vec<Process>),
    Notice(String),
}

/// Runs until the user quits. A process that does not answer never delays a key.
pub fn run(mut probe: Probe, interval: Duration) -> Result<()> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "the live view needs a terminal; use --once"
    );
    let (events, received) = mpsc::channel();
    let (keys, looks) = (events.clone(), events.clone());
    thread::spawn(move || {
        // A terminal that has gone ends the view.
        let pressed = io::stdin()
            .keys()
            .map_while(Result::ok)
            .chain([Key::Ctrl('c')]);
        pressed.map(Event::Key).try_for_each(|key| keys.send(key))
    });
    thread::spawn(move || {
        while looks.send(Event::Look(probe.look())).is_ok() {
            thread::sleep(interval);
        }
    });

    let output = io::stdout().into_raw_mode()?.into_alternate_screen()?;
    let (mut terminal, mut screen) = (
        Terminal::new(TermionBackend::new(output))?,
        Screen::default(),
    );
    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        match received.recv_timeout(REDRAW) {
            Ok(Event::Look(processes)) => screen.update(processes),
            Ok(Event::Notice(text)) => screen.notice = text,
            Ok(Event::Key(key)) => match screen.on_key(key) {
                Some(Action::Quit) => return Ok(()),
                Some(Action::SetLogLevel(pid, level)) => {
                    let events = events.clone();
                    thread::spawn(move || events.send(Event::Notice(set_log_level(pid, level))));
                }
                None => {}
            },
            Err(_) => {}
        }
    }
}

fn set_log_level(pid: u32, level: &str) -> String {
    match Channel::of(pid).map(|it| it.write(LOG_LEVEL_PATH, level)) {
        Some(Ok(())) => format!("process {pid} now logs at the {level} level"),
        Some(Err(why)) => format!("process {pid} {why}"),
        None => format!("process {pid} has ended"),
    }
}
