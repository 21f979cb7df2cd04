"""What PyTorch's `shrink_group` and `enable_reconfigure` need beyond the backend's own methods."""

from collections.abc import Collection

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from allfold import _native
from allfold._errors import PeerLostError
from allfold._torch import registration, versions


class Survivors:
    """What is left of a group, over one attempt to shrink it or several."""

    def __init__(self, group: _native.Group) -> None:
        self._group = group
        self._size = group.size
        self._ranks = list(range(group.size))
        """For each rank of `_group`, its number in the first group."""

    def without(self, excluded: Collection[int]) -> _native.Group:
        """Agrees on the next group. PyTorch needs it to have exactly the ranks that are not `excluded`."""
        self._group, kept, _ = self._group.shrink([new for new, old in enumerate(self._ranks) if old in excluded])
        self._ranks = [self._ranks[rank] for rank in kept]
        lost = tuple(rank for rank in range(self._size) if rank not in self._ranks)
        if set(lost) != set(excluded):
            error = PeerLostError(
                f"shrink_group was to exclude ranks {sorted(excluded)}, but the survivors have lost ranks "
                f"{list(lost)}. Call it again with those"
            )
            error.ranks, error.operation = lost, "shrink"
            raise error
        return self._group


class ReconfigurableGroup(dist.ProcessGroup):
    """PyTorch's own group reads its rank and size from fields of the backend that Python cannot change."""

    def __init__(self, store: Store, backend: versions.BackendBase) -> None:
        super().__init__(store, backend.rank(), backend.size())
        self._backend = backend
        registration.put_in(self, backend)

    def getRank(self) -> int:
        return self._backend.rank()

    def getSize(self) -> int:
        return self._backend.size()
