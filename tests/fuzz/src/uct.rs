//! Messages to a TCP interface of UCT's API, which has memory for its peers.

use ucx_ucs::config::Config;
use ucx_ucs::span::SpanMut;
use ucx_uct::api::{Component, Event, Framing, Interface, Memory, Reach, Rights};

use crate::conversation::{Conversation, Host, Region, frame, port_in};
use crate::sample;

const REGION_LEN: usize = 20_000;

/// An interface.
pub struct Served {
    interface: Interface,
    /// The ids of the active messages that have arrived.
    pub arrived: Vec<u8>,
}

impl Host for Served {
    fn progress(&mut self) {
        self.interface.poll();
        while let Some(event) = self.interface.next_event() {
            if let Event::Message(id, _) = event {
                self.arrived.push(id);
            }
        }
    }
}

impl Conversation<Served> {
    /// Connects to a new interface, and greets it.
    pub fn with_interface() -> Self {
        let mut config = Config::default();
        config.modify("TCP_AF_PRIO", "inet").unwrap();
        let tcp = Component::present().find(|it| it.is_network()).unwrap();
        let framing = Framing::new(0, 1, 0).unwrap();
        let interface = Interface::open(tcp, "lo", &config, framing).unwrap();
        let (address, arrived) = (interface.address().split_off(1), Vec::new());
        let mut talk = Self::call(Served { interface, arrived }, port_in(&address));
        talk.greet(&address);
        talk
    }
}

/// The interface must not crash or hang, and must hang up once its peer has.
pub(crate) fn check(mut input: &[u8]) {
    thread_local! {
        static MEMORY: Memory = {
            let bytes = SpanMut::from(vec![0; REGION_LEN].leak());
            let rights = Rights(Rights::GET.0 | Rights::PUT.0 | Rights::ATOMIC.0);
            // SAFETY: only this thread has the key, and only messages reach the bytes.
            #[allow(unsafe_code)]
            unsafe { Memory::register(Reach::Messages, bytes, rights) }.unwrap()
        };
    }
    let region = Region::in_key(&MEMORY.with(Memory::packed_key)[9..]);
    let mut bytes = Vec::new();
    while !input.is_empty() {
        let next = region.translate(input);
        input = &input[next.len()..];
        bytes.extend(next);
    }
    let mut talk = Conversation::with_interface();
    talk.say(&bytes);
    talk.hang_up();
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let word = |op: u8| [&[op, 8][..], &[1; 16]].concat();
    let accesses = [
        frame(32, &Region::STAND_INS, &[5; 70]),
        frame(33, &Region::STAND_INS, &16_384_u32.to_le_bytes()),
        frame(34, &Region::STAND_INS, &word(0)),
        frame(35, &Region::STAND_INS, &word(5)),
        frame(36, &[], b""),
        frame(37, &[], &[0; 9]),
    ];
    vec![sample("uct-messages-3"), accesses.concat()]
}
