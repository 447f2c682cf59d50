"""Train a classifier on scikit-learn's digits, on one node or many, going on from its checkpoint if there is one."""

import argparse
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn

BATCH = 64


def load_data(device: torch.device) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    pixels, digits = load_digits(return_X_y=True)
    order = torch.randperm(len(digits), generator=torch.Generator().manual_seed(0))
    x = (torch.tensor(pixels, dtype=torch.float32)[order] / 16).to(device)
    y = torch.tensor(digits)[order].to(device)
    return x[360:], y[360:], x[:360], y[:360]


def shared_checkpoint(path: Path, rank: int) -> dict[str, object] | None:
    """Return rank 0's checkpoint on every rank, since nodes need not share a disk."""
    holder = [torch.load(path, map_location="cpu") if rank == 0 and path.exists() else None]
    if dist.is_initialized():
        dist.broadcast_object_list(holder)
    return holder[0]


def save_checkpoint(path: Path, state: dict[str, object]) -> None:
    """Write and then rename, so that being killed half way leaves the last checkpoint whole."""
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--pause", type=float, default=0, help="seconds to rest after each epoch, to leave time to interrupt")
    args = parser.parse_args()

    rank, world = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if world > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.set_num_threads(1)
    torch.manual_seed(0)

    x, y, test_x, test_y = load_data(device)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    checkpoint, done = Path(os.environ.get("STINT_CHECKPOINT_DIR", ".")) / "checkpoint.pt", 0
    if state := shared_checkpoint(checkpoint, rank):
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = int(str(state["epoch"]))
        print(f"resumed from epoch {done}")
    trained = nn.parallel.DistributedDataParallel(model) if world > 1 else model

    # SIGTERM comes a grace period before any kill: time enough to finish the epoch and save it.
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())

    for epoch in range(done + 1, args.epochs + 1):
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(epoch))
        batches = order[: len(x) // world * world][rank::world].split(BATCH)
        total = 0.0
        for batch in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(trained(x[batch]), y[batch])
            loss.backward()
            optimizer.step()
            total += loss.item()
        if rank == 0:
            save_checkpoint(checkpoint, {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()})
            print(f"epoch={epoch} loss={total / len(batches):.4f} world={world}")
        if not stopping.is_set():
            time.sleep(args.pause)
        if stopping.is_set():
            sys.exit(128 + signal.SIGTERM)

    if rank == 0:
        print(f"test_accuracy={(model(test_x).argmax(1) == test_y).float().mean().item():.4f}")
        torch.save(model.state_dict(), "model.pt")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
