"""A TensorDict that reads an entry only when it is asked for."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from tensordict import TensorDict

from replaydb.torchrl._keys import Key

Reader = Callable[[], torch.Tensor]


class _Entries(UserDict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        if callable(entry := self.data[key]):
            entry = self.data[key] = entry()
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def lazy_tensordict(readers: Mapping[Key, Reader], shape: torch.Size, device: torch.device) -> TensorDict:
    entries = _Entries()
    for name in dict.fromkeys(key[0] for key in readers):
        if (name,) in readers:
            entries[name] = readers[(name,)]
        else:
            nested = {key[1:]: reader for key, reader in readers.items() if key[0] == name}
            entries[name] = lazy_tensordict(nested, shape, device)
    result = TensorDict(batch_size=shape, device=device)
    result._tensordict = entries  # type: ignore[assignment]
    return result
