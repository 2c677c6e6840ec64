//! Reading, from the log of ucx-rs, which transport carried the bytes.

/// What the workers of a job logged about one transport with `UCX_LOG_LEVEL=info`, added up.
/// Upstream's UCX logs nothing of the kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// How many workers used the transport.
    pub workers: usize,
    /// Bytes sent.
    pub sent: u64,
    /// Bytes received.
    pub received: u64,
    /// Bytes moved by cross-memory attach.
    pub single_copy: u64,
}

impl Traffic {
    /// Adds up the lines of `log` about `transport`: `self`, `posix` or `tcp`.
    pub fn over(transport: &str, log: &str) -> Self {
        let mut total = Self::default();
        for report in log.split(&format!("traffic over {transport}: ")).skip(1) {
            let [sent, received, single_copy] =
                counts(report).unwrap_or_else(|| panic!("malformed traffic line: {report}"));
            total.workers += 1;
            total.sent += sent;
            total.received += received;
            total.single_copy += single_copy;
        }
        total
    }

    /// Asserts that, by `log`, ucx-rs moved at least `payload` bytes over `transport`. Either count
    /// may fall short: a sender may have died, and a direct access has no receiver.
    #[track_caller]
    pub fn assert_carried(transport: &str, payload: u64, log: &str) -> Self {
        let traffic = Self::over(transport, log);
        assert!(
            traffic.workers > 0 && traffic.sent.max(traffic.received) >= payload,
            "{payload} bytes were checked, but {transport} shows {traffic:?}\n{log}"
        );
        traffic
    }
}

/// Adds up the lines `verified N bytes`, by which a test program reports the payload it checked.
pub fn verified_bytes(output: &str) -> u64 {
    let count = |line: &str| {
        line.strip_prefix("verified ")?
            .strip_suffix(" bytes")?
            .parse::<u64>()
            .ok()
    };
    output.lines().filter_map(count).sum()
}

fn counts(report: &str) -> Option<[u64; 3]> {
    let (sent, rest) = report
        .strip_prefix("sent ")?
        .split_once(" bytes, received ")?;
    let (received, rest) = rest.split_once(" bytes, ")?;
    let (single_copy, _) = rest.split_once(" of them by single copy")?;
    let [sent, received, single_copy] = [sent, received, single_copy].map(|n| n.parse().ok());
    Some([sent?, received?, single_copy?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_up_the_lines_of_one_transport() {
        let log = "\
            INFO traffic over tcp: sent 1 bytes, received 2 bytes, 0 of them by single copy\n\
            INFO traffic over posix: sent 10 bytes, received 20 bytes, 5 of them by single copy\n\
            INFO traffic over posix: sent 30 bytes, received 40 bytes, 6 of them by single copy\n";
        let expected = Traffic {
            workers: 2,
            sent: 40,
            received: 60,
            single_copy: 11,
        };
        assert_eq!(Traffic::over("posix", log), expected);
        assert_eq!(Traffic::over("self", log), Traffic::default());
    }
}
