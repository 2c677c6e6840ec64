//! Finding out, before a test of a batch or a sweep, whether both hosts can run it.

use anyhow::Result;

use super::Role;
use crate::control::Control;
use crate::options::Plan;
use crate::ucp::select_gpus;
use crate::uct::Session;

/// Why the test cannot run, if so. Both sides call it, and come to the same answer.
pub(super) fn obstacle(
    plan: &Plan,
    role: Role,
    control: Option<&Control>,
) -> Result<Option<String>> {
    let swap = |ours: Vec<u8>| match control {
        Some(control) => control.send(0, &ours).and_then(|()| control.receive(false)),
        None => Ok(ours),
    };
    let of_either = |failure: Option<&anyhow::Error>| -> Result<Option<String>> {
        let ours = failure.map(|error| format!("{error:#}"));
        let theirs = swap(ours.clone().unwrap_or_default().into())?;
        let theirs = String::from_utf8_lossy(&theirs).replace(char::is_control, " ");
        Ok(ours.or((!theirs.is_empty()).then(|| format!("on the server, {theirs}"))))
    };
    if !plan.test().is_uct {
        return of_either(select_gpus(plan, role == Role::Server).as_ref().err());
    }
    let session = Session::open(plan);
    match (of_either(session.as_ref().err())?, session) {
        (None, Ok(session)) => {
            let mut description = swap(session.describe()?)?;
            of_either(session.reach(&mut description).as_ref().err())
        }
        (reason, _) => Ok(reason),
    }
}
