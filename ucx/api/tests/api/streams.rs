//! Streams, and endpoints that meet at a listener.

use std::net::{Ipv4Addr, SocketAddr};

use ucx_api::{Status, Worker};

use crate::{LARGE, Pair, each_pair, pattern};

fn any_port() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

#[test]
fn a_stream_has_no_boundaries() {
    each_pair(|pair| {
        let partner = pair.receiver.connect(&pair.sender.address()).unwrap();
        partner.set_token(7).unwrap();
        assert_eq!(pair.receiver.next_readable(), None);
        pair.finish(pair.endpoint.send_stream("abc")).unwrap();
        assert_eq!(pair.until(|| pair.receiver.next_readable()), 7);
        assert_eq!(
            partner.receive_stream([0; 2]).wait().unwrap().bytes(),
            b"ab"
        );

        let send = pair.endpoint.send_stream((pattern(LARGE), "z"));
        let (first, rest) = pair
            .finish(partner.receive_stream_exact(([0_u8], vec![0_u8; LARGE])))
            .unwrap();
        assert!(first == *b"c" && rest == pattern(LARGE));
        assert_eq!(
            pair.finish(partner.receive_stream([0; 9])).unwrap().bytes(),
            b"z"
        );
        pair.finish(send).unwrap();

        let waiting = partner.receive_stream([5_u8]);
        drop(partner);
        let failed = pair.finish(waiting).unwrap_err();
        assert_eq!(
            (failed.error, failed.buffer),
            (Status::Canceled.into(), [5])
        );
    });
}

#[test]
fn a_client_is_named_accepted_and_missed_when_it_leaves() {
    each_pair(|pair| {
        let pair = Pair {
            sender: Worker::with_client_id(&pair.context, 42).unwrap(),
            ..pair
        };
        let listener = pair.receiver.listen(any_port()).unwrap();
        assert_eq!(
            pair.receiver.listen(listener.address()).unwrap_err(),
            Status::Busy.into()
        );
        let local = SocketAddr::from(([127, 0, 0, 2], 0));
        let server = pair.sender.dial_from(local, listener.address()).unwrap();
        let early = server.send_tag(1, pattern(LARGE));

        let request = pair.until(|| listener.try_take());
        assert_eq!(
            (request.client_id(), request.address().ip()),
            (Some(42), local.ip())
        );
        drop(listener);
        let client = pair.receiver.accept(request).unwrap();
        let received = pair
            .finish(pair.receiver.receive_tag(1, vec![0_u8; LARGE]))
            .unwrap();
        assert!(received.buffer == pair.finish(early).unwrap());
        assert_eq!(
            client.socket_addresses().unwrap().remote,
            server.socket_addresses().unwrap().local
        );
        assert_eq!(pair.endpoint.socket_addresses(), None);

        drop(server);
        assert_eq!(
            pair.until(|| client.failure()),
            Status::ConnectionReset.into()
        );
    });
}

#[test]
fn a_client_that_is_turned_away_gets_its_buffer_back() {
    each_pair(|pair| {
        let listener = pair.receiver.listen(any_port()).unwrap();
        let server = pair.sender.dial(listener.address()).unwrap();
        let request = pair.until(|| listener.try_take());
        assert_eq!(request.client_id(), None);
        request.reject();
        let failed = pair
            .finish(server.send_tag_sync(1, "unwanted"))
            .unwrap_err();
        assert_eq!(
            (failed.error, failed.buffer),
            (Status::Rejected.into(), "unwanted")
        );
    });
}
