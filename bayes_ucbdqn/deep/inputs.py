"""Unpacks stacked frames into the float tensors that torsos take."""

import torch
from torch import Tensor

from bayes_ucbdqn.observations import Interface, Part


def unpack(stacks: Tensor, interface: Interface) -> list[Tensor]:
    """uint8 (N, k, frame_bytes) as one (N, k·C, H, W) per image, then one (N, D) for all the rest."""
    images, vectors = [], []
    for part, raw in zip(interface.parts, stacks.split([p.nbytes for p in interface.parts], 2), strict=True):
        if part.dtype != "uint8":  # the copy aligns the bytes for the wider type
            raw = raw.clone(memory_format=torch.contiguous_format).view(getattr(torch, part.dtype))
        if part.kind == "image":
            images.append(_floats(_pixels_last(raw, part), part).permute(0, 3, 1, 2))
        elif part.kind == "vector":
            vectors.append(_floats(raw, part).flatten(1))
        else:
            for entry, count in zip(raw.unbind(2), part.counts, strict=True):
                one_hot = entry.unsqueeze(2) == torch.arange(count, device=raw.device)
                vectors.append(one_hot.flatten(1).float())
    return images + ([torch.cat(vectors, dim=1)] if len(vectors) > 1 else vectors)


def one_hot_offsets(interface: Interface, frame_stack: int) -> Tensor:
    """For observations that are all discrete: where each entry's one-hot code starts in the vector
    that `unpack` makes. The shape is (k, entries).
    """
    counts = torch.tensor([count for part in interface.parts for count in part.counts])
    return frame_stack * (counts.cumsum(0) - counts) + torch.arange(frame_stack).unsqueeze(1) * counts


def _pixels_last(raw: Tensor, part: Part) -> Tensor:
    """(N, k, values) as (N, H, W, k·C), the layout in which convolutions are fastest."""
    frames = raw.unflatten(2, part.stored_shape)
    if len(part.shape) == 2:
        return torch.stack(frames.unbind(1), dim=3)
    if part.shape[0] < part.shape[2]:  # the shorter outer axis holds the channels
        frames = frames.movedim(2, 4)
    return frames.movedim(1, 3).flatten(3).contiguous()


def _floats(values: Tensor, part: Part) -> Tensor:
    return values.float() if part.scale == 1 else values.float().mul_(part.scale)
