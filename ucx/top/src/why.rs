//! The diagnosis: what a job waits for, and what slows it, in sentences.

use std::collections::{BTreeMap, BTreeSet};

use ucx_inspect::{Activity, Entry, Hex, Kind, Worker};

use crate::Process;
use crate::mpi::Job;
use crate::text::{bytes, time};

/// A shorter wait is ordinary.
const LONG_WAIT: f64 = 2.0;
/// Of each kind of finding.
const MOST_SHOWN: usize = 12;
const MOST_UNMATCHED_SHOWN: usize = 3;

/// The kinds of finding, the likeliest cause first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Silent,
    Failure,
    Mismatch,
    Cycle,
    Absent,
    Wait,
    Slow,
}

struct Diagnosis<'a> {
    job: Job<'a>,
    /// Each with its age.
    findings: BTreeMap<Topic, Vec<(f64, String)>>,
    /// The processes that each one has long waited for.
    waits: Vec<BTreeSet<usize>>,
}

/// What is wrong with these processes, if anything.
pub fn findings(processes: &[Process]) -> Vec<String> {
    let mut diagnosis = Diagnosis {
        job: Job::new(processes),
        findings: BTreeMap::new(),
        waits: vec![BTreeSet::new(); processes.len()],
    };
    for (index, process) in processes.iter().enumerate() {
        diagnosis.check_process(index, process);
        for worker in &process.report.workers {
            diagnosis.check_receives(index, worker);
            diagnosis.check_operations(index, worker);
            diagnosis.check_peers(index, worker);
        }
    }
    diagnosis.find_cycles();
    diagnosis.check_transports();

    let mut sentences = Vec::new();
    for mut findings in diagnosis.findings.into_values() {
        findings.sort_by(|a, b| b.0.total_cmp(&a.0));
        let more = findings.len().saturating_sub(MOST_SHOWN);
        sentences.extend(findings.into_iter().take(MOST_SHOWN).map(|it| it.1));
        sentences.extend((more > 0).then(|| format!("and {more} more of that kind")));
    }
    sentences
}

/// The same for a reader, who is also told that nothing is wrong.
pub fn sentences(processes: &[Process]) -> Vec<String> {
    let mut all = findings(processes);
    if processes.is_empty() {
        all.push("no process of this user has a ucx-rs worker and an async thread".to_owned());
    } else if all.is_empty() {
        all.push(format!(
            "nothing has waited for more than {}",
            time(LONG_WAIT)
        ));
    }
    all
}

fn is_long(entry: &&Entry) -> bool {
    entry.seconds >= LONG_WAIT
}

impl Diagnosis<'_> {
    fn add(&mut self, topic: Topic, seconds: f64, sentence: String) {
        self.findings
            .entry(topic)
            .or_default()
            .push((seconds, sentence));
    }

    fn check_process(&mut self, index: usize, process: &Process) {
        let name = self.job.name(index);
        if let Some(trouble) = &process.trouble {
            self.add(Topic::Silent, 0.0, format!("{name} {trouble}"));
        } else if process.report.busy_workers > 0 {
            self.add(
                Topic::Silent,
                0.0,
                format!("{name} stays inside one call of the library"),
            );
        } else if let Some((Activity::Away, idle @ LONG_WAIT..)) = process.activity() {
            self.add(
                Topic::Absent,
                idle,
                format!("{name} has not called progress for {}", time(idle)),
            );
        }
    }

    /// Such as "tag 2 from rank 0".
    fn message(&self, index: usize, worker: &Worker, entry: &Entry) -> String {
        let tag = self.job.tag_of(index, worker, entry);
        let from = self.job.other_end(index, worker, entry).1;
        tag.unwrap_or_else(|| "a message".to_owned())
            + &from.map_or_else(String::new, |it| format!(" from {it}"))
    }

    fn check_receives(&mut self, index: usize, worker: &Worker) {
        let (name, unexpected) = (self.job.name(index), &worker.unexpected);
        let strays = Vec::from_iter(
            unexpected
                .oldest
                .iter()
                .filter(is_long)
                .take(MOST_UNMATCHED_SHOWN),
        );
        let mut list = Vec::from_iter(strays.iter().map(|it| {
            let size = it
                .bytes
                .map_or_else(String::new, |len| format!(" ({})", bytes(len as f64)));
            self.message(index, worker, it) + &size
        }));
        let more = unexpected.count.saturating_sub(list.len());
        list.extend((more > 0).then(|| format!("{more} more")));
        let verb = if unexpected.count == 1 { "lies" } else { "lie" };
        let unmatched = format!("{} {verb} unmatched", list.join(" and "));

        let waiting = Vec::from_iter(worker.posted.oldest.iter().filter(is_long));
        for receive in &waiting {
            self.waits[index].extend(self.job.other_end(index, worker, receive).0);
        }
        let Some(oldest) = waiting.first() else {
            if let Some(stray) = strays.first() {
                let sentence = format!(
                    "at {name}, {unmatched}, the oldest for {}",
                    time(stray.seconds)
                );
                self.add(Topic::Wait, stray.seconds, sentence);
            }
            return;
        };
        let (age, wanted) = (oldest.seconds, self.message(index, worker, oldest));
        let mut sentence = format!("{name} has waited {} for {wanted}", time(age));
        if worker.posted.count > 1 {
            sentence += &format!(", with {} more posted", worker.posted.count - 1);
        }
        match strays.is_empty() {
            true => self.add(Topic::Wait, age, sentence),
            false => self.add(Topic::Mismatch, age, format!("{sentence}; {unmatched}")),
        }
    }

    fn check_operations(&mut self, index: usize, worker: &Worker) {
        let mut kinds = Vec::new();
        for entry in worker.open.oldest.iter().filter(is_long) {
            let (process, peer) = self.job.other_end(index, worker, entry);
            self.waits[index].extend(process);
            if kinds.contains(&entry.kind) {
                continue;
            }
            kinds.push(entry.kind);
            let tag = self
                .job
                .tag_of(index, worker, entry)
                .unwrap_or_else(|| "an active message".to_owned());
            let message = format!("{tag} ({})", bytes(entry.bytes.unwrap_or(0) as f64));
            let what = match (entry.kind, peer) {
                (Kind::Flush, None) => "a flush of its worker".to_owned(),
                (kind, peer) => match (kind, peer.as_deref().unwrap_or("a peer")) {
                    (Kind::Send, peer) => format!("{peer} to receive {message}"),
                    (Kind::Flush, peer) => format!("a flush to {peer}"),
                    (Kind::Close, peer) => format!("the close of an endpoint to {peer}"),
                    (_, peer) => format!("the data of {message} from {peer}"),
                },
            };
            let sentence = format!(
                "{} has waited {} for {what}",
                self.job.name(index),
                time(entry.seconds)
            );
            self.add(Topic::Wait, entry.seconds, sentence);
        }
    }

    fn check_peers(&mut self, index: usize, worker: &Worker) {
        for peer in &worker.peers {
            let names = || (self.job.name(index), self.job.name_of_peer(worker, peer.id));
            let other = self.job.owner_of(peer.id);
            let is_absent = |other: &usize| {
                let activity = self.job.processes[*other].activity();
                activity.is_none_or(|(_, idle)| idle >= LONG_WAIT)
            };
            if let Some(failure) = &peer.failure {
                let (name, peer) = names();
                self.add(
                    Topic::Failure,
                    0.0,
                    format!("{name} has lost {peer}: {failure}"),
                );
            } else if peer.is_throttled {
                let (name, peer) = names();
                let sentence = format!(
                    "{peer} has slowed {name}, since it holds UCX_UNEXPECTED_LIMIT of unmatched data"
                );
                self.add(Topic::Slow, 0.0, sentence);
            } else if let Some(other) = other.filter(|it| peer.queued > 0 && is_absent(it)) {
                let ((name, to), queued) = (names(), peer.queued);
                self.waits[index].insert(other);
                self.add(
                    Topic::Wait,
                    0.0,
                    format!("{name} has {queued} messages queued for {to}, which takes none"),
                );
            }
        }
    }

    /// One depth-first search finds a cycle in each group of processes that has any.
    fn find_cycles(&mut self) {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            New,
            OnPath(usize),
            Done,
        }
        let (mut waits, mut in_cycle) = (std::mem::take(&mut self.waits), BTreeSet::<usize>::new());
        let mut marks = vec![Mark::New; waits.len()];
        for start in 0..waits.len() {
            let mut path = Vec::from_iter((marks[start] == Mark::New).then_some(start));
            while let Some(&last) = path.last() {
                marks[last] = Mark::OnPath(path.len() - 1);
                match waits[last].pop_first().map(|next| (next, marks[next])) {
                    Some((next, Mark::New)) => path.push(next),
                    Some((next, Mark::OnPath(at)))
                        if next != last
                            && !in_cycle.contains(&next)
                            && !in_cycle.contains(&last) =>
                    {
                        in_cycle.extend(&path[at..]);
                        self.add(Topic::Cycle, 0.0, self.cycle(&path[at..]));
                    }
                    Some(_) => {}
                    None => {
                        marks[last] = Mark::Done;
                        path.pop();
                    }
                }
            }
        }
    }

    fn cycle(&self, members: &[usize]) -> String {
        let mut names =
            Vec::from_iter(members.iter().take(MOST_SHOWN).map(|&it| self.job.name(it)));
        let more = members.len() - names.len();
        let back = match more {
            0 => names[0].clone(),
            _ => format!("{more} more in turn, and so for {}", names[0]),
        };
        let first = names.remove(0);
        names.push(back);
        format!(
            "there is a cycle: {first} waits for {}",
            names.join(", which waits for ")
        )
    }

    fn check_transports(&mut self) {
        // For each reason, the first pair and how many there are.
        let mut reasons = BTreeMap::<_, (String, BTreeSet<(Hex, Hex)>)>::new();
        for (index, process) in self.job.processes.iter().enumerate() {
            for worker in &process.report.workers {
                let distant = worker
                    .peers
                    .iter()
                    .filter(|it| it.is_on_this_host && it.id != worker.id);
                for peer in distant.filter(|it| !["", "self", "posix"].contains(&&*it.transport)) {
                    let first = || {
                        format!(
                            "{} and {}",
                            self.job.name(index),
                            self.job.name_of_peer(worker, peer.id)
                        )
                    };
                    let entry = reasons.entry((&peer.transport, &peer.reason));
                    let pair = (worker.id.min(peer.id), worker.id.max(peer.id));
                    entry
                        .or_insert_with(|| (first(), BTreeSet::new()))
                        .1
                        .insert(pair);
                }
            }
        }
        for ((transport, reason), (first, pairs)) in reasons {
            let more = match pairs.len() {
                1 => String::new(),
                count => format!(", like {} more pairs,", count - 1),
            };
            self.add(
                Topic::Slow,
                0.0,
                format!("{first}{more} share a host but use {transport}, because {reason}"),
            );
        }
    }
}
