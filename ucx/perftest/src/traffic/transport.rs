//! One side's part in a test of UCT, which has one thread and always polls.

use anyhow::{Result, ensure};

use super::Role;
use super::in_flight::WRONG_DATA;
use super::one_sided::MARKS;
use super::waiter::IDLE_CALLS_PER_CHECK;
use crate::control::Control;
use crate::measure::Meter;
use crate::options::{Operation, Plan, Shape};
use crate::pattern;
use crate::uct::{Part, Session};

struct Runner<'a> {
    plan: &'a Plan,
    role: Role,
    control: Option<&'a Control>,
    session: Session<'a>,
    /// Of the current iteration, counted over all stages. Each atomic leaves it in the peer's word.
    number: u64,
    is_checked: bool,
}

pub(super) fn run(
    plan: &Plan,
    role: Role,
    control: Option<&Control>,
    meter: Option<&mut Meter<'_>>,
) -> Result<()> {
    let report =
        |error: &anyhow::Error| _ = control.inspect(|control| control.report_failure(error));
    let mut runner = Runner {
        plan,
        role,
        control,
        session: Session::open(plan).inspect_err(report)?,
        number: 0,
        is_checked: false,
    };
    runner.run_stages(meter).inspect_err(report)
}

impl Runner<'_> {
    fn run_stages(&mut self, meter: Option<&mut Meter<'_>>) -> Result<()> {
        let plan = self.plan;
        self.session.fill(0);
        if plan.test().operation == Operation::Get {
            pattern::fill(self.session.target(), 0, 0);
        }
        let description = self.exchange(self.session.describe()?)?;
        self.session.connect(description)?;

        self.prepare(plan.validate)?;
        self.iterate(plan.warm_up(), || Ok(()))?;
        self.prepare(plan.validate)?;
        if let Some(meter) = meter {
            meter.start();
            self.iterate(plan.iterations(), || Ok(meter.lap()?))?;
            meter.stop();
        } else {
            self.iterate(plan.iterations(), || Ok(()))?;
        }
        match self.control.filter(|_| plan.has_passive_server()) {
            Some(control) => control.send(0, &[]).and_then(|()| control.receive(false))?,
            None => self.exchange(Vec::new())?,
        };
        // One checked iteration shows that the test moves data, and costs the measurement nothing.
        self.prepare(true)?;
        self.iterate(1, || Ok(()))?;
        self.exchange(Vec::new()).map(drop)
    }

    /// Waits for the peer, so that both begin a stage together.
    fn prepare(&mut self, is_checked: bool) -> Result<()> {
        self.is_checked = is_checked;
        let size = is_checked.then(|| self.plan.message_size());
        self.session.counters.checked_size.set(size);
        self.exchange(Vec::new()).map(drop)
    }

    /// Gives the peer some bytes and takes its own, and serves it meanwhile.
    fn exchange(&self, ours: Vec<u8>) -> Result<Vec<u8>> {
        let Some(control) = self.control else {
            return Ok(ours);
        };
        control.exchange(0, &ours, || {
            let calls = std::iter::repeat_with(|| self.session.progress());
            (calls.filter(|&had_work| !had_work)).nth(IDLE_CALLS_PER_CHECK as usize / 16);
            std::thread::yield_now();
            Ok(())
        })
    }

    #[inline]
    fn until(&self, mut is_done: impl FnMut(&Session<'_>) -> Result<bool>) -> Result<()> {
        let mut idle_calls = 0;
        while !is_done(&self.session)? {
            idle_calls += u32::from(!self.session.progress());
            if idle_calls == IDLE_CALLS_PER_CHECK {
                idle_calls = 0;
                self.control.map_or(Ok(()), Control::check)?;
                // The peer may be waiting for this very CPU.
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.until(|session| session.flush())?;
        self.until(|session| Ok(session.outstanding()? == 0))
    }

    fn iterate(&mut self, count: u64, mut lap: impl FnMut() -> Result<()>) -> Result<()> {
        let (shape, window) = (self.plan.test().shape, self.plan.window());
        if (self.role, shape) == (Role::Server, Shape::OneSided) {
            return Ok(());
        }
        for left in (0..count).rev() {
            self.number += 1;
            match (shape, self.role) {
                (Shape::PingPong, Role::Server) => self.receive().and_then(|()| self.start())?,
                (Shape::PingPong, _) => self.start().and_then(|()| self.receive())?,
                (Shape::OneWay, _) => self.stream(left == 0)?,
                (Shape::OneSided, _) => self.start().and_then(|()| self.check_access())?,
            }
            self.until(|session| Ok(session.outstanding()? < window))?;
            lap()?;
        }
        self.flush()?;
        ensure!(!self.session.counters.is_wrong.get(), WRONG_DATA);
        Ok(())
    }

    #[inline]
    fn start(&self) -> Result<()> {
        let (test, number) = (self.plan.test(), self.number);
        if self.is_checked {
            // A get must change what is there.
            let is_get = test.operation == Operation::Get;
            self.session.fill(if is_get { 1 } else { number });
        }
        match (test.operation, test.shape) {
            (Operation::Active, _) => self.until(|session| session.send()),
            (Operation::Put, Shape::PingPong) => {
                // A copy may write the last byte first, so a checked message is followed by its mark.
                let part = if self.is_checked {
                    Part::Mark
                } else {
                    Part::Message
                };
                if self.is_checked {
                    self.until(|session| session.put(Part::Message))?;
                    self.flush()?;
                }
                self.session.set_last_byte(part, MARKS[number as usize % 2]);
                self.until(|session| session.put(part))
            }
            (Operation::Put, _) => self.until(|session| session.put(Part::Message)),
            (Operation::Get, _) => self.until(|session| session.get(self.plan.uct_layout())),
            (add @ (Operation::Add | Operation::FetchAdd), _) => {
                self.until(|session| session.atomic(add, 1))
            }
            (swap, _) => self.until(|session| session.atomic(swap, number)),
        }
    }

    #[inline]
    fn receive(&self) -> Result<()> {
        let (number, mark) = (self.number, MARKS[self.number as usize % 2]);
        match self.plan.test().operation {
            Operation::Active => self.until(|session| Ok(session.counters.arrived.get() >= number)),
            Operation::Add => self.until(|session| Ok(session.word_is(number, false))),
            _ if self.is_checked => {
                self.until(|session| Ok(session.poll(Part::Mark) == mark))?;
                ensure!(
                    pattern::matches(self.session.target(), number, 0),
                    WRONG_DATA
                );
                Ok(())
            }
            _ => self.until(|session| Ok(session.poll(Part::Message) == mark)),
        }
    }

    /// One message of a stream, which stays within `-W` of the last ack.
    #[inline]
    fn stream(&self, is_last: bool) -> Result<()> {
        let (number, window) = (self.number, u64::from(self.plan.flow_window));
        let has_ack =
            |least| move |session: &Session<'_>| Ok(session.counters.confirmed.get() >= least);
        if self.role != Role::Server {
            self.until(has_ack(number.saturating_sub(window)))?;
            self.start()?;
        }
        if self.role != Role::Client {
            self.receive()?;
            if is_last || number % window.div_ceil(2) == 0 {
                self.until(|session| session.confirm(number))?;
            }
        }
        match is_last && self.role != Role::Server {
            true => self.until(has_ack(number)),
            false => Ok(()),
        }
    }

    /// Shows that a put, a get or an atomic has done its work.
    #[inline]
    fn check_access(&self) -> Result<()> {
        if !self.is_checked {
            return Ok(());
        }
        let (session, number) = (&self.session, self.number);
        self.flush()?;
        let is_right = match self.plan.test().operation {
            Operation::Put => {
                session.fill(number + 1);
                self.until(|session| session.read_back())?;
                self.flush()?;
                session.holds(number)
            }
            Operation::Get => session.holds(0),
            Operation::Add => {
                self.until(|session| session.atomic(Operation::FetchAdd, 0))?;
                self.flush()?;
                session.word_is(number, true)
            }
            _ => session.word_is(number - 1, true),
        };
        ensure!(is_right, WRONG_DATA);
        Ok(())
    }
}
