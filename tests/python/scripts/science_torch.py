"""PyTorch on the CPU."""

import torch
from pools import Pool, each, run
from torch import default_generator, nn
from torch.backends import cudnn

torch.set_default_dtype(torch.float64)
torch.set_printoptions(precision=2)
torch.set_grad_enabled(False)
torch.set_float32_matmul_precision("medium")
torch.backends.cudnn.deterministic = True
torch.manual_seed(0)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)
        self.register_buffer("offset", torch.ones(1))

    def forward(self, x):
        return self.layer(x) + self.offset


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


MODEL = Network().eval()
ACTIVATIONS = []
MODEL.layer.register_forward_hook(lambda module, inputs, output: ACTIVATIONS.append(output))
WEIGHTS = list(MODEL.parameters())
GENERATOR = torch.Generator().manual_seed(1)
DATA = torch.arange(4.0)
FIRST_HALF = DATA[:2]


def call_default_dtype():
    return torch.ones(1).dtype


def call_print_options():
    return str(torch.tensor([1 / 3]))


def call_gradients_are_off():
    return torch.is_grad_enabled()


def call_matmul_precision():
    return torch.get_float32_matmul_precision()


def call_backend_flag():
    return torch.backends.cudnn.deterministic


def call_backend_imported_by_name():
    return cudnn.deterministic


def call_seed_in_the_call():
    torch.manual_seed(2)
    return torch.rand(1).item()


def call_default_generator_by_name():
    default_generator.manual_seed(3)
    return torch.randint(1000, [2]).tolist()


def draw():
    return torch.randint(1000, [1], generator=GENERATOR).item()


def case_generator_goes_on(pool):
    return each(pool, draw, draw)


def predict(x):
    return MODEL(torch.tensor([x, x])).item()


def activations():
    return len(ACTIVATIONS)


def case_global_model_and_its_hook(pool):
    return list(pool.map(predict, [1.0, 2.0])), each(pool, activations)


@torch.enable_grad()
def train():
    MODEL(torch.ones(2, dtype=torch.float64)).sum().backward()


def gradients():
    return [weight.grad.tolist() for weight in WEIGHTS]


def case_list_of_a_models_parameters(_):
    with Pool(initializer=train) as pool:
        return each(pool, gradients)


@torch.enable_grad()
def call_the_scripts_autograd_function():
    x = torch.ones(1, requires_grad=True)
    Double.apply(x).backward()
    return x.grad.item()


def build(seed):
    torch.manual_seed(seed)
    return Network()


def case_model_as_a_result(pool):
    model = pool.submit(build, 4).result()
    return type(model) is Network, model.layer.weight.tolist()


def call_view_of_a_tensor():
    FIRST_HALF.zero_()
    return DATA.tolist()


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index * index


def call_data_loader_with_a_worker():
    loader = torch.utils.data.DataLoader(Squares(), batch_size=2, num_workers=1)
    return [batch.tolist() for batch in loader]


run(globals())
