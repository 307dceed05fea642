from jaxbounds import audit as audit
from jaxbounds import concentration as concentration
from jaxbounds import extend as extend
from jaxbounds import information as information
from jaxbounds import learners as learners
from jaxbounds import neural as neural
from jaxbounds import offline as offline
from jaxbounds import online as online
from jaxbounds import optimize as optimize
from jaxbounds import pacbayes as pacbayes
from jaxbounds import plot as plot
from jaxbounds import selection as selection
from jaxbounds import sklearn as sklearn
from jaxbounds import vote as vote
from jaxbounds.certificate import Certificate as Certificate
from jaxbounds.distributions import Categorical as Categorical
from jaxbounds.divergences import binary_kl as binary_kl
from jaxbounds.divergences import kl_inverse_lower as kl_inverse_lower
from jaxbounds.divergences import kl_inverse_upper as kl_inverse_upper
from jaxbounds.gaussian import Gaussian as Gaussian
from jaxbounds.planning import sample_size as sample_size

__version__: str
