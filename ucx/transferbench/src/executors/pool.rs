//! Threads that stay on their cores from test to test.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::{Halt, Iteration, Span, Subtask};
use crate::machine::Host;

type Task = Box<dyn FnOnce() + Send>;

/// Keeps the calling thread on these cores.
pub fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on the cores {cores:?}"))
}

/// A subtask, and the thread that runs it.
pub struct Assignment {
    pub subtask: Arc<Mutex<Box<dyn Subtask>>>,
    thread: Option<Sender<Task>>,
}

/// The threads, by NUMA node and number within it.
#[derive(Default)]
pub struct Pool(BTreeMap<(usize, usize), Sender<Task>>);

fn start(core: usize) -> Result<Sender<Task>> {
    let ((sender, tasks), (report, pinned)) = (channel::<Task>(), channel());
    let serve = move || {
        if report.send(pin(&[core])).is_ok() {
            tasks.iter().for_each(|task| task());
        }
    };
    thread::Builder::new()
        .spawn(serve)
        .context("cannot start a thread")?;
    pinned.recv()?.map(|()| sender)
}

impl Pool {
    /// Gives each subtask a thread, and each thread a core of its own while those last. Ranks that
    /// have the same cores each start at their `share` of them: the nth of so many.
    pub fn assign(
        &mut self,
        subtasks: Vec<Box<dyn Subtask>>,
        host: &Host,
        share: (usize, usize),
    ) -> Result<Vec<Assignment>> {
        let mut taken = vec![0; host.nodes.len()];
        let usable = |node: &usize| !host.nodes[*node].cores.is_empty();
        let mut assignments = Vec::new();
        for subtask in subtasks {
            // A subtask that only drives a device can do so from any node.
            let node = subtask
                .node()
                .and_then(|node| [node].into_iter().chain(0..taken.len()).find(usable));
            let mut thread = None;
            if let Some(node) = node {
                let (cores, nth) = (&host.nodes[node].cores, taken[node]);
                taken[node] += 1;
                let first = share.0 * (cores.len() / share.1).max(1);
                thread = Some(match self.0.entry((node, nth)) {
                    Entry::Occupied(known) => known.get().clone(),
                    Entry::Vacant(new) => new
                        .insert(start(cores[(first + nth) % cores.len()])?)
                        .clone(),
                });
            }
            assignments.push(Assignment {
                subtask: Arc::new(Mutex::new(subtask)),
                thread,
            });
        }
        Ok(assignments)
    }
}

/// Runs one iteration. The subtasks start together, once all of their threads are awake.
pub fn iterate(assignments: &[Assignment], halt: &Halt) -> Result<Vec<Span>> {
    let running = Vec::from_iter(
        assignments
            .iter()
            .filter_map(|assignment| Some((&assignment.subtask, assignment.thread.as_ref()?))),
    );
    let iteration = Iteration {
        began: Instant::now(),
        halt: halt.clone(),
    };
    let shared = Arc::new((iteration, AtomicUsize::new(running.len())));
    let (report, outcomes) = channel();
    for &(subtask, thread) in &running {
        let (subtask, shared, report) = (subtask.clone(), shared.clone(), report.clone());
        let task = move || {
            let (iteration, asleep) = &*shared;
            asleep.fetch_sub(1, Relaxed);
            let outcome = iteration
                .wait(|| Ok(asleep.load(Relaxed) == 0))
                .and_then(|()| subtask.lock().unwrap().run(iteration));
            // Whoever hears the outcome may free the subtask at once.
            drop(subtask);
            let _ = report
                .send(outcome.inspect_err(|error| iteration.halt.raise(format!("{error:#}"))));
        };
        thread
            .send(Box::new(task))
            .expect("the pool keeps its threads");
    }
    drop(report);
    let spans = outcomes.iter().flatten().flatten().collect();
    halt.check().map(|()| spans)
}
