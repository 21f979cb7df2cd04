import torch
from accelerate import Accelerator
from common import BATCH, llama, report, sentences

accelerator, model = Accelerator(cpu=True), llama()
loader = torch.utils.data.DataLoader(sentences(), BATCH, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
losses = []
for batch in loader:
    loss = model(**batch).loss
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    losses.extend(accelerator.gather_for_metrics(loss.detach()))
report(losses, model.parameters())
accelerator.end_training()
