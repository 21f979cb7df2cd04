//! The ranks that run an algorithm, numbered from 0 in the order that it needs.

use super::shape::Hosts;

/// Some or all of a group's ranks, as one of them sees them. Its root is member 0.
#[derive(Debug, Clone, Copy)]
pub(super) struct Team<'a> {
    /// This rank's number in the team.
    pub me: usize,
    pub size: usize,
    hosts: &'a Hosts,
    members: Members<'a>,
    /// Where the root stands in `members`.
    first: usize,
    /// How many places from `first` on are left out, so that member 0 stands after them.
    skipped: usize,
    /// The place, on each host, of the rank that leads it.
    leader: usize,
}

#[derive(Debug, Clone, Copy)]
enum Members<'a> {
    Everyone,
    Listed(&'a [usize]),
    /// The leader of each host.
    Leaders,
}

impl<'a> Team<'a> {
    pub fn everyone(hosts: &'a Hosts, rank: usize, size: usize, root: usize) -> Self {
        let me = (rank + size - root) % size;
        Self { me, size, hosts, members: Members::Everyone, first: root, skipped: 0, leader: 0 }
    }

    /// The same team, with other leaders. As many ranks of each host take turns as the smallest
    /// host has, so that a leader meets the same leaders in each of its turns.
    pub fn in_turn(self, turn: usize) -> Self {
        Self { leader: turn % self.hosts.fewest_members, ..self }
    }

    /// `me` and `first` are places in `members`.
    fn of(self, members: Members<'a>, size: usize, me: usize, first: usize) -> Self {
        Self { me: (me + size - first) % size, size, members, first, skipped: 0, ..self }
    }

    /// The group's rank for a member. Numbers past the end go round.
    pub fn rank(self, member: usize) -> usize {
        let place = (self.first + self.skipped + member % self.size) % (self.skipped + self.size);
        match self.members {
            Members::Everyone => place,
            Members::Listed(ranks) => ranks[place],
            Members::Leaders => self.hosts.members[place][self.leader],
        }
    }

    pub fn my_rank(self) -> usize {
        self.rank(self.me)
    }

    /// The rank `distance` places after this one, going round.
    pub fn ahead(self, distance: usize) -> usize {
        self.rank(self.me + distance)
    }

    /// The rank `distance` places before this one, going round.
    pub fn behind(self, distance: usize) -> usize {
        self.rank(self.me + self.size - distance)
    }

    /// The number of the member that [`Self::ahead`] names.
    pub fn member_ahead(self, distance: usize) -> usize {
        (self.me + distance) % self.size
    }

    /// The number of the member that [`Self::behind`] names.
    pub fn member_behind(self, distance: usize) -> usize {
        self.member_ahead(self.size - distance)
    }

    pub fn hosts(self) -> &'a Hosts {
        self.hosts
    }

    /// 1, 2, 4 and so on, below the team's size.
    pub fn powers_of_two(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.size.next_power_of_two().ilog2()).map(|power| 1 << power)
    }

    /// The same ranks, with those of a host next to each other.
    pub fn by_host(self) -> Self {
        let Members::Everyone = self.members else { return self };
        let (hosts, rank) = (self.hosts, self.my_rank());
        let order = |rank: usize| (hosts.host_of[rank], rank);
        let me = hosts.by_host.partition_point(|&other| order(other) < order(rank));
        self.of(Members::Listed(&hosts.by_host), self.size, me, 0)
    }

    pub fn is_on_root_host(self) -> bool {
        self.hosts.host_of[self.my_rank()] == self.hosts.host_of[self.rank(0)]
    }

    /// The ranks of this host, with their leader as root.
    pub fn led(self) -> Self {
        let local = self.local();
        local.of(local.members, local.size, (local.me + local.first) % local.size, self.leader)
    }

    /// The ranks of this host. Their root is the team's if that is here, and else their leader.
    pub fn local(self) -> Self {
        let ranks = &self.hosts.members[self.hosts.host_of[self.my_rank()]];
        let place = |rank| ranks.binary_search(&rank).unwrap_or(self.leader);
        let (me, root) = (place(self.my_rank()), place(self.rank(0)));
        self.of(Members::Listed(ranks), ranks.len(), me, root)
    }

    /// The hosts' leaders, rooted at the root's host, if this rank is one of them.
    pub fn leaders(self) -> Option<Self> {
        let Hosts { host_of, members, .. } = self.hosts;
        let (host, root_host) = (host_of[self.my_rank()], host_of[self.rank(0)]);
        (members[host][self.leader] == self.my_rank())
            .then(|| self.of(Members::Leaders, members.len(), host, root_host))
    }

    /// Every member but the root, if this rank is one of them.
    pub fn followers(self) -> Option<Self> {
        let me = self.me.checked_sub(1)?;
        Some(Self { me, size: self.size - 1, skipped: self.skipped + 1, ..self })
    }
}
