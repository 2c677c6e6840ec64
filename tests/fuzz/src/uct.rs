//! Messages to a TCP interface of UCT's API, which has memory for its peers.

use ucx_ucs::config::Config;
use ucx_ucs::span::SpanMut;
use ucx_uct::iface::{AmLayout, Component, Event, Interface, Md, Memh};
use ucx_uct::md::Rights;

use crate::client::{Client, Host, Region, frame, port_in};
use crate::sample;

const REGION_LEN: usize = 20_000;

/// The component that reaches memory by messages.
pub fn tcp() -> &'static Component {
    let config = Config::default();
    let mut present = Component::present(&config);
    present.find(|it| it.name == "tcp").unwrap()
}

fn domain() -> Md {
    Md::open(tcp(), "tcp", &Config::default()).unwrap()
}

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
            if let Event::Am(desc) = event {
                self.arrived.push(desc.info);
            }
        }
    }
}

impl Client<Served> {
    /// Connects to a new interface, and sends a hello.
    pub fn with_interface() -> Self {
        let mut config = Config::default();
        config.modify("TCP_AF_PRIO", "inet").unwrap();
        let layout = AmLayout::new(0, 1, 0).unwrap();
        let interface = Interface::open(&domain(), ("tcp", "lo"), &config, layout).unwrap();
        let (address, arrived) = (interface.address().split_off(1), Vec::new());
        let mut client = Self::call(Served { interface, arrived }, port_in(&address));
        client.greet(&address);
        client
    }
}

/// The interface must not crash or hang, and must hang up once its peer has.
pub(crate) fn check(mut input: &[u8]) {
    thread_local! {
        static MEMORY: Memh = {
            let bytes = SpanMut::from(vec![0; REGION_LEN].leak());
            let rights = Rights::of(true, true);
            // SAFETY: only this thread has the key, and only messages reach the bytes.
            #[allow(unsafe_code)]
            unsafe { Memh::register(&domain(), bytes, rights) }.unwrap()
        };
    }
    let region = Region::in_key(&MEMORY.with(Memh::pack_rkey)[7..]);
    let mut bytes = Vec::new();
    while !input.is_empty() {
        let next = region.translate(input);
        input = &input[next.len()..];
        bytes.extend(next);
    }
    let mut client = Client::with_interface();
    client.say(&bytes);
    client.hang_up();
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let word = |op: u8| [&[op, 8][..], &[1; 16]].concat();
    let target = Region::STAND_INS.map(u64::to_le_bytes).concat();
    let rma = |kind, fields: &[&[u8]]| frame(32, &[], &[&[kind][..], &fields.concat()].concat());
    let accesses = [
        rma(1, &[&target, &70_u64.to_le_bytes(), &[5; 70]]),
        rma(2, &[&target, &16_384_u64.to_le_bytes()]),
        rma(3, &[&target, &word(0)]),
        rma(4, &[&target, &word(5)]),
        rma(5, &[]),
        rma(6, &[&[0; 9]]),
    ];
    vec![sample("uct-messages-3"), accesses.concat()]
}
