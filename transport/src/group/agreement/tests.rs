use std::collections::BTreeMap;

use super::*;

const LIMIT: Duration = Duration::from_secs(3);

/// Runs the agreement of the `present` ranks to its end. `contact` says what one rank knows of
/// another, and only ranks whose contact is open hear each other.
fn agree(
    size: usize,
    present: &[usize],
    gone: &[usize],
    contact: impl Fn(usize, usize) -> Contact,
) -> Vec<Outcome> {
    let (mut now, mut out) = (Instant::now(), Outputs::default());
    let mut ranks: BTreeMap<_, _> =
        present.iter().map(|&me| (me, Agreement::new(GroupKey(me), me, size))).collect();
    ranks.iter_mut().for_each(|(&me, it)| it.enter(10 + me as u64, gone, LIMIT, now));
    while ranks.values().any(|it| it.outcome().is_none()) {
        let timers = ranks.iter_mut();
        let next = timers
            .filter_map(|(&me, it)| it.handle_time(now, |rank| contact(me, rank), &mut out))
            .min();
        now = next.filter(|_| out.actions.is_empty()).unwrap_or(now);
        while let Some(action) = out.actions.pop_front() {
            match action {
                Action::Tell { group, ranks: to, control: Control::Vote { packet } } => {
                    for to in to.into_iter().filter(|&to| contact(group.0, to) == Contact::Open) {
                        let packet = packet.clone();
                        ranks
                            .entry(to)
                            .and_modify(|it| it.handle_packet(group.0, packet, &mut out));
                    }
                }
                Action::Announce { control: Control::Decided { decision }, .. } => {
                    ranks.values_mut().for_each(|it| it.handle_decision(decision.clone(), &mut out))
                }
                Action::Redial { .. } => {}
                other => panic!("{other:?}"),
            }
        }
    }
    assert_eq!(out.events.len(), present.len());
    ranks.values().filter_map(|it| it.outcome().cloned()).collect()
}

fn decided(members: &[usize]) -> Outcome {
    let completed = 10 + members[0] as u64;
    Outcome::Decided(Decision { members: members.iter().copied().collect(), completed })
}

#[test]
fn a_majority_goes_on_without_a_silent_leader() {
    assert_eq!(agree(5, &[1, 2, 4], &[], |_, _| Contact::Open), vec![decided(&[1, 2, 4]); 3]);
}

#[test]
fn a_minority_goes_on_only_if_the_rest_are_known_to_have_exited() {
    let rest = |contact| move |_, rank: usize| if rank % 2 == 1 { Contact::Open } else { contact };
    assert_eq!(agree(5, &[1, 3], &[], rest(Contact::Exited)), vec![decided(&[1, 3]); 2]);
    assert_eq!(agree(5, &[1, 3], &[0, 2], rest(Contact::Lost)), vec![decided(&[1, 3]); 2]);
    let no_majority = Outcome::NoMajority { answered: vec![1, 3], possible: 5 };
    for contact in [Contact::Lost, Contact::Redialling] {
        assert_eq!(agree(5, &[1, 3], &[], rest(contact)), vec![no_majority.clone(); 2]);
    }
}

#[test]
fn the_fewest_ranks_are_left_out_for_cuts_even_if_that_is_the_leader() {
    for (cuts, members) in [
        (&[(2, 3)][..], &[0, 1, 2, 4][..]),
        (&[(0, 1)], &[0, 2, 3, 4]),
        (&[(0, 1), (0, 2), (0, 3)], &[1, 2, 3, 4]),
    ] {
        let contact = |one: usize, other: usize| {
            let is_cut = cuts.contains(&(one.min(other), one.max(other)));
            if is_cut { Contact::Lost } else { Contact::Open }
        };
        assert_eq!(agree(5, &[0, 1, 2, 3, 4], &[], contact), vec![decided(members); 5]);
    }
}
