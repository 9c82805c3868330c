//! Keeps a process's requests within what the catalog takes.
//!
//! The services publish few limits, and an account shares them among all its clients. So the rate is found by trial, as
//! TCP finds it: a refusal halves it, and each success raises it a little. `Retry-After` holds back every thread.

use std::time::{Duration, Instant};

use alluvia_model::{Error, Result};
use parking_lot::Mutex;

use super::http::Reply;

/// Outlasts a quota that is counted by the minute.
const PATIENCE: Duration = Duration::from_secs(65);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(900);
/// These are in requests a second.
const FIRST_RATE: f64 = 40.0;
const LOWEST_RATE: f64 = 0.5;
const RAISE: f64 = 0.5;
const UNLIMITED: f64 = 1000.0;

pub struct Throttle(Mutex<Pace>);

struct Pace {
    highest_rate: f64,
    rate: f64,
    /// When the next request may go.
    next: Instant,
    slowed_at: Option<Instant>,
}

impl Pace {
    /// How long a request must wait before it asks again; `None` if it may go.
    fn admit(&mut self, now: Instant) -> Option<Duration> {
        if now < self.next {
            return Some(self.next - now);
        }
        self.next = now + Duration::from_secs_f64(1.0 / self.rate);
        None
    }

    fn learn(&mut self, reply: &Reply, sent_at: Instant, now: Instant) {
        if !reply.is_throttled() {
            let raised = self.rate + RAISE;
            self.rate = if raised < UNLIMITED { raised.min(self.highest_rate) } else { self.highest_rate };
        } else if self.slowed_at.is_none_or(|slowed_at| sent_at > slowed_at) {
            // The requests that were on their way together count as one refusal.
            self.rate = if self.rate.is_finite() { (self.rate / 2.0).max(LOWEST_RATE) } else { FIRST_RATE };
            self.slowed_at = Some(now);
            self.next = self.next.max(now + Duration::from_secs_f64(1.0 / self.rate));
        }
        if let Some(wait) = reply.retry_after.filter(|_| reply.is_throttled() || reply.may_pass()) {
            self.next = self.next.max(now + wait.min(LONGEST_RETRY_AFTER));
        }
    }
}

impl Throttle {
    pub fn new(requests_per_second: Option<u32>) -> Self {
        let rate = requests_per_second.map_or(f64::INFINITY, f64::from);
        Self(Mutex::new(Pace { highest_rate: rate, rate, next: Instant::now(), slowed_at: None }))
    }

    /// Sends in its turn, and again for as long as it is throttled. `whom` names the server.
    pub fn send(&self, whom: &dyn std::fmt::Display, send: impl Fn() -> Result<Reply>) -> Result<Reply> {
        let (mut first_refused_at, mut why) = (None, String::new());
        loop {
            // The clock is read under the lock, or a request with no limit could find its turn just ahead.
            let (wait, now) = {
                let (mut pace, now) = (self.0.lock(), Instant::now());
                (pace.admit(now), now)
            };
            if now + wait.unwrap_or_default() > first_refused_at.unwrap_or(now) + PATIENCE {
                return Err(Error::transient(format!("{whom} asks for fewer requests{why}"))
                    .remedy("lengthen `commit_interval`, set `catalog.max_requests_per_second`, or raise the quota"));
            }
            if let Some(wait) = wait {
                std::thread::sleep(wait);
                continue;
            }
            let reply = send()?;
            self.0.lock().learn(&reply, now, Instant::now());
            if !reply.is_throttled() {
                return Ok(reply);
            }
            (first_refused_at, why) = (first_refused_at.or(Some(now)), format!(": {}", reply.why()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn reply(status: u16, retry_after: Option<u64>) -> Reply {
        let mut reply = Reply::new(status.try_into().unwrap(), &Default::default(), b"", &[]);
        reply.retry_after = retry_after.map(Duration::from_secs);
        reply
    }

    /// How many requests a server with so many tokens a second takes and refuses in a minute, from an eager client.
    fn minute(limit: Option<u32>, quota: f64) -> (u32, u32) {
        let (mut pace, start) = (Throttle::new(limit).0.into_inner(), Instant::now());
        let (mut tokens, mut taken, mut refused) = (0.0_f64, 0, 0);
        for now in (0..60_000).map(|ms| start + Duration::from_millis(ms)) {
            tokens = (tokens + quota / 1000.0).min(quota);
            if pace.admit(now).is_none() {
                let is_taken = tokens >= 1.0;
                (tokens, taken, refused) =
                    if is_taken { (tokens - 1.0, taken + 1, refused) } else { (tokens, taken, refused + 1) };
                pace.learn(&reply(if is_taken { 200 } else { 429 }, None), now, now);
            }
        }
        (taken, refused)
    }

    #[test]
    fn the_rate_settles_near_the_servers_and_never_passes_the_files() {
        for quota in [10, 100] {
            let (taken, refused) = minute(None, quota.into());
            assert!(taken > quota * 50 && refused < taken / 8, "{taken} and {refused} of {quota} a second");
        }
        assert_eq!(minute(Some(5), 5000.0), (300, 0));
    }

    #[test]
    fn a_wait_that_is_too_long_to_sit_out_fails_each_request_unsent() {
        let (throttle, sent) = (Throttle::new(None), Cell::new(0));
        for _ in 0..2 {
            let refused = throttle.send(&"it", || Ok(reply(429, Some(sent.replace(sent.get() + 1) + 600))));
            assert!(refused.is_err_and(|error| error.cause.what.starts_with("it asks for fewer requests")));
        }
        assert_eq!(sent.get(), 1);
    }
}
