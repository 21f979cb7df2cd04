use super::*;

/// Runs the agreement of the `present` ranks to its end. `loss` says what they know of the others,
/// and `has_exited` what a probe finds.
fn agree(size: usize, present: &[usize], loss: Option<Loss>, has_exited: bool) -> Vec<Outcome> {
    let (mut now, mut out) = (Instant::now(), Outputs::default());
    let mut ranks: BTreeMap<_, _> =
        present.iter().map(|&me| (me, Agreement::new(GroupKey(me), me, size))).collect();
    ranks.iter_mut().for_each(|(&me, it)| it.enter(10 + me as u64, Duration::from_secs(3), now));
    let loss = |rank| loss.clone().filter(|_| !present.contains(&rank));
    while ranks.values().any(|it| it.outcome().is_none()) {
        let next = ranks.values_mut().filter_map(|it| it.handle_time(now, loss, &mut out)).min();
        now = next.filter(|_| out.actions.is_empty()).unwrap_or(now);
        while let Some(action) = out.actions.pop_front() {
            match action {
                Action::Tell { group, ranks: to, control: Control::Vote { vote } } => {
                    ranks.entry(to[0]).and_modify(|it| it.handle_vote(group.0, vote, &mut out));
                }
                Action::Announce { control: Control::Decided { decision }, .. } => {
                    ranks.values_mut().for_each(|it| it.handle_decision(decision.clone(), &mut out))
                }
                Action::Probe { group, rank } => {
                    ranks.entry(group.0).and_modify(|it| it.handle_probe_result(rank, has_exited));
                }
                other => panic!("{other:?}"),
            }
        }
    }
    assert_eq!(out.events.len(), present.len());
    ranks.values().filter_map(|it| it.outcome().cloned()).collect()
}

fn decided(members: &[usize]) -> Vec<Outcome> {
    let decision =
        Decision { members: members.iter().copied().collect(), completed: 10 + members[0] as u64 };
    vec![Outcome::Decided(decision); members.len()]
}

#[test]
fn a_majority_goes_on_without_a_silent_leader() {
    assert_eq!(agree(5, &[1, 2, 4], None, false), decided(&[1, 2, 4]));
}

#[test]
fn a_minority_goes_on_only_if_probes_find_that_the_rest_have_exited() {
    assert_eq!(agree(5, &[1, 3], Some(Loss::Closed), true), decided(&[1, 3]));
    let no_majority = Outcome::NoMajority { answered: vec![1, 3], possible: 5 };
    assert_eq!(agree(5, &[1, 3], Some(Loss::Closed), false), vec![no_majority; 2]);
}
