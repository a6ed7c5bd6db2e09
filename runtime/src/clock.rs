//! Waiting. Deadlines are wall-clock times, because monotonic clocks stop while a machine sleeps.

use std::time::Duration;

use jiff::Timestamp;

/// The longest that a deadline can go unnoticed after the machine wakes or its clock is set.
const RECHECK: Duration = Duration::from_secs(30);

pub async fn sleep_until(deadline: Timestamp) {
    while let Ok(left) = Duration::try_from(Timestamp::now().duration_until(deadline)) {
        tokio::time::sleep(left.min(RECHECK)).await;
    }
}

/// How long ago `then` was, or zero if it is still to come.
pub fn elapsed(then: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(then)).unwrap_or_default()
}

/// A duration as people say it, in its two largest units: `45s`, `3m 20s`, `2d 4h`.
pub fn spell(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    match [(days, 'd'), (hours, 'h'), (minutes, 'm'), (seconds % 60, 's')] {
        [(0, _), (0, _), (0, _), (count, unit)] => format!("{count}{unit}"),
        [(0, _), (0, _), large, small] | [(0, _), large, small, _] | [large, small, ..] => match small {
            (0, _) => format!("{}{}", large.0, large.1),
            _ => format!("{}{} {}{}", large.0, large.1, small.0, small.1),
        },
    }
}

/// Pauses that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The pause after this many failures in a row: none after none, and otherwise between half and
    /// all of the nominal pause, so that things which failed together do not return together.
    pub fn after(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        let nominal = self.first.saturating_mul(2u32.saturating_pow(doublings)).min(self.longest);
        nominal.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_with_jitter() {
        let backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(10) };
        for (failures, nominal) in [(0, 0), (1, 2), (2, 4), (3, 8), (4, 10), (u32::MAX, 10)] {
            let nominal = Duration::from_secs(nominal);
            assert!((nominal / 2..=nominal).contains(&backoff.after(failures)), "after {failures}");
        }
        assert!((0..20).any(|_| backoff.after(3) != backoff.after(3)));
    }

    #[test]
    fn durations_are_spelled_in_two_units() {
        let cases = [(0, "0s"), (59, "59s"), (60, "1m"), (200, "3m 20s"), (3601, "1h"), (187_260, "2d 4h")];
        for (seconds, expected) in cases {
            assert_eq!(spell(Duration::from_secs(seconds)), expected);
        }
    }
}
