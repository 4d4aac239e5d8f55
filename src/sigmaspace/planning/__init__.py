"""From data and options to a model and a `Plan`. The choices themselves come from the data's `Modality`.

A new run is decided in this order:

Launch        the options of this call of `train`, resolved against any run that is in its folder
TrainingData  the source of the examples, and their modality
Task          the data, its codec and the compute: all that a default may depend on
Defaults      the modality's answer to each question that the options leave open
Design        the schedule, preconditioning, objective and sampler. It is a named `Recipe`, with the user's `Overrides`
              in place of its parts, and with its constants fitted to the data by a `Tailoring`
model         the design, round a network that is sized for the task
Plan          how the model is trained: the batch, the optimizer, the learning rate and the rest

With no options, 8-bit images start from the recipe "edm", and get:

preconditioning  the network corrects a Gaussian mixture           `MixtureDefaults.overrides`
noise levels     log-normal, up to the level that hides the data   `MixtureDefaults.tailoring`, `Task.data_sigma_max`
loss weight      EDM's                                             the recipe
network          a pyramid, which large images train on windows    `PyramidDefaults.network`, `PyramidDefaults.design`
prior            the same mixture, with noise added                `MixtureDefaults.prior`
sampler          DPM-Solver++ 2M with eta 0.5, in 20 geometric     `recipes.default_samplers`,
                 steps down to the finest visible noise level      `ArrayDefaults.tailoring`
first level      measured for each count of steps as the run ends  `mixture.calibration`, `Sampler.narrowed`
"""
