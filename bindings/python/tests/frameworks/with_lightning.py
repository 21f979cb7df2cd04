import lightning
import torch
import torchmetrics
from common import BATCH, STEPS, report


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 3))
        self.accuracy, self.area = (
            torchmetrics.Accuracy("multiclass", num_classes=3),
            torchmetrics.AUROC("multiclass", num_classes=3),
        )

    def training_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch):
        for name in ("accuracy", "area"):
            getattr(self, name).update(self.layers(batch[0]), batch[1])
            self.log(name, getattr(self, name))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


lightning.seed_everything(0)
count = 2 * BATCH * STEPS
loader = torch.utils.data.DataLoader(list(zip(torch.randn(count, 8), torch.randint(3, (count,)), strict=True)), BATCH)
model = Classifier()
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, logger=False)
trainer.fit(model, loader, loader)
report(trainer.callback_metrics.values(), model.parameters())
